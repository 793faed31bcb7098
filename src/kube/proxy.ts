import { BlockList, isIP } from "node:net";

export function isLoopback({ hostname }: URL): boolean {
  return /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname);
}

/** The proxy that client-go would use for a server, or undefined to connect directly. Bun's own rules differ. */
export function proxyFor(server: URL, proxyUrl: string | null | undefined, env = process.env): string | undefined {
  if (proxyUrl) return checked("proxy-url", proxyUrl);
  const proxy = env.HTTPS_PROXY || env.https_proxy;
  const exceptions = (env.NO_PROXY || env.no_proxy || "").toLowerCase().split(",");
  if (!proxy || isLoopback(server) || exceptions.some((entry) => matches(entry.trim(), server))) return undefined;
  return checked("HTTPS_PROXY", proxy.includes("://") ? proxy : `http://${proxy}`);
}

/** The error does not quote the URL, which may hold a password. */
function checked(setting: string, url: string): string {
  if (/^https?:$/.test(URL.parse(url)?.protocol ?? "")) return url;
  throw new Error(`${setting} must be an http:// or https:// URL; SOCKS is not supported`);
}

/** Judges one entry of NO_PROXY: `*`, a CIDR block, or an address or domain with an optional port. */
function matches(entry: string, { hostname, port }: URL): boolean {
  if (entry === "*") return true;
  const [, name = entry, onlyPort] = /^(\[.*\]|[^:]*):(\d+)$/.exec(entry) ?? [];
  if (!name || (onlyPort && onlyPort !== (port || "443"))) return false;
  const [host, pattern] = [hostname.replace(/[[\]]/g, ""), name.replace(/[[\]]|^\*(?=\.)/g, "")];
  // With a leading dot, a domain matches its subdomains but not itself.
  if (!isIP(host)) return `.${host}` !== pattern && `.${host}`.endsWith(pattern.replace(/^\.?/, "."));

  const [family, maxBits] = isIP(host) === 4 ? (["ipv4", 32] as const) : (["ipv6", 128] as const);
  const [, address = pattern, bits = maxBits] = /^(.*)\/(\d+)$/.exec(pattern) ?? [];
  if (isIP(address) !== isIP(host) || Number(bits) > maxBits) return false;
  const block = new BlockList();
  block.addSubnet(address, Number(bits), family);
  return block.check(host, family);
}
