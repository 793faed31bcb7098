// biome-ignore lint/correctness/noNodejsModules: isIP only looks at text.
import { isIP } from "node:net";

export const WS_DISCOVERY_PORT = 3702;

export interface ProbeAddress {
  readonly address: string;
  readonly port: number;
}

/** `192.0.2.7`, `2001:db8::7`, or with a port `192.0.2.7:3702`, `[2001:db8::7]:3702`. */
export function parseProbeAddress(text: string): ProbeAddress {
  if (isIP(text)) return { address: text, port: WS_DISCOVERY_PORT };
  const [, ipv6, ipv4, port] = /^(?:\[(.+)\]|([\d.]+)):(\d{1,5})$/.exec(text) ?? [];
  const address = ipv6 ?? ipv4 ?? "";
  if (isIP(address) && Number(port) >= 1 && Number(port) <= 65_535) return { address, port: Number(port) };
  throw new Error("must be an IP address, with or without a port, such as 192.0.2.7 or [2001:db8::7]:3702");
}
