export interface ListenAddress {
  /** Absent for every interface. */
  readonly hostname?: string;
  readonly port: number;
}

/** `127.0.0.1:9400`, `[::1]:9400` or `:9400`. */
export function parseListenAddress(address: string): ListenAddress {
  const [, ipv6, host, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]*)):(\d{1,5})$/i.exec(address) ?? [];
  if (!(Number(port) >= 1 && Number(port) <= 65_535)) {
    throw new Error('must be HOST:PORT, such as 127.0.0.1:9400, or ":9400" for every interface');
  }
  return { hostname: ipv6 ?? (host || undefined), port: Number(port) };
}
