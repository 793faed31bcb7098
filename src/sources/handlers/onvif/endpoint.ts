import { BlockList, isIPv6 } from "node:net";
import { hostOf, plainUrl, type Resolve } from "../hosts.ts";

/** Loopback, link-local (such as a cloud's metadata server) and multicast addresses, also as IPv4-mapped IPv6. */
const OFF_LIMITS = new BlockList();
for (const [network, bits] of [
  ["0.0.0.0", 8],
  ["127.0.0.0", 8],
  ["169.254.0.0", 16],
  ["224.0.0.0", 3],
  ["::", 127],
  ["fe80::", 10],
  ["ff00::", 8],
] as const) {
  OFF_LIMITS.addSubnet(network, bits, familyOf(network));
}

export interface Endpoint {
  readonly url: URL;
  /** Resolved once, so that DNS rebinding cannot change the host between the check and the call. */
  readonly address: string;
  /** Whether this is the host that answered the probe. Only that host is sent credentials. */
  readonly isSender: boolean;
  /** For HTTPS: the certificates to trust, in place of the usual ones. */
  readonly ca?: string;
}

/** Resolves an XAddr (a device service URL) that `sender` announced. Throws if it is unsafe to call. */
export async function endpointOf(xaddr: string, sender: string, resolve: Resolve): Promise<Endpoint> {
  const url = plainUrl(xaddr, "http:") ?? plainUrl(xaddr, "https:");
  if (!url) throw new Error("its XAddr is not a plain http or https URL");
  const addresses = await resolve(hostOf(url));
  if (addresses.includes(sender)) return { url, address: sender, isSender: true };
  if (addresses.length === 0) throw new Error(`${url.hostname} does not resolve`);
  const address = addresses.find((one) => !OFF_LIMITS.check(one, familyOf(one)));
  if (!address) throw new Error(`${url.hostname} is a local address, and not the one that answered`);
  return { url, address, isSender: false };
}

function familyOf(address: string): "ipv4" | "ipv6" {
  return isIPv6(address) ? "ipv6" : "ipv4";
}
