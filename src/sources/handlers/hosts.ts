import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { type Clock, within } from "../../runtime/clock.ts";
import { Semaphore } from "../../runtime/semaphore.ts";

const LOOKUP_LIMIT_MS = 2000;
/** A lookup cannot be cancelled, and holds a thread for as long as the name server hangs. */
const MAX_LOOKUPS = 4;

/** Resolves a host name. The list is empty if the lookup fails or times out. */
export type Resolve = (host: string) => Promise<string[]>;

export function systemResolver(clock: Clock): Resolve {
  const lookups = new Semaphore(MAX_LOOKUPS);
  return async (host) => {
    if (isIP(host)) return [host];
    const waiting = new AbortController();
    const found = lookups.run(() => lookup(host, { all: true }), waiting.signal).catch(() => []);
    const addresses = await within(clock, LOOKUP_LIMIT_MS, found, () => []);
    waiting.abort();
    return addresses.map(({ address }) => address);
  };
}

/** The URL's host, without the brackets around an IPv6 address. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

/** Parses a device's URL. It becomes an ID and a variable, so it must be short, printable and free of credentials. */
export function plainUrl(text: string, protocol: string): URL | undefined {
  const url = /^[^\p{C}\p{Z}\\]{1,512}$/u.test(text) ? URL.parse(text) : null;
  return url?.protocol === protocol && url.hostname && !url.username && !url.password ? url : undefined;
}
