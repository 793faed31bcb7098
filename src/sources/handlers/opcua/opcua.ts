import type { Clock } from "../../../runtime/clock.ts";
import { cannot } from "../../../runtime/errors.ts";
import { Semaphore } from "../../../runtime/semaphore.ts";
import { admits } from "../filter.ts";
import { hostOf, plainUrl, type Resolve, systemResolver } from "../hosts.ts";
import type { NetworkSearch, Properties } from "../periodic-discovery.ts";
import type { OpcuaDetails } from "./details.ts";
import { findServers } from "./find-servers.ts";

const MAX_CONNECTIONS = 64;
const MAX_SERVERS_PER_URL = 256;

export interface OpcuaOptions {
  readonly clock: Clock;
  readonly details: OpcuaDetails;
  readonly resolve?: Resolve;
}

/** Asks each discovery URL which servers it knows. A URL that fails does not affect the others. */
export function opcuaSearch({ clock, details, resolve = systemResolver(clock) }: OpcuaOptions): NetworkSearch {
  const connections = new Semaphore(MAX_CONNECTIONS);
  const discoveryUrls = [...new Set(details.opcuaDiscoveryMethod.standard.discoveryUrls)];

  return async (offered, signal) => {
    const answered = new Map<string, Properties | undefined>();
    const warnings = [...details.warnings];

    const ask = async (asked: string): Promise<void> => {
      const applications = await connections.run(() => findServers(asked, clock, signal), signal);
      const servers = applications.filter(({ isServer }) => isServer);
      if (servers.length > MAX_SERVERS_PER_URL) {
        throw new Error(`it lists ${servers.length} servers, and the limit is ${MAX_SERVERS_PER_URL}`);
      }
      const checked = servers.map(async ({ name, discoveryUrls }) => {
        const wanted = admits(details.applicationNames, [name]);
        const advertised = discoveryUrls.find((text) => text.startsWith("opc.tcp:")) ?? "";
        const url = plainUrl(advertised, "opc.tcp:");
        if (!url) {
          if (wanted) warnings.push(`${asked} lists ${JSON.stringify(name.slice(0, 80))} without a usable opc.tcp URL`);
          return;
        }
        // A server that is already offered keeps its ID, so that a DNS failure does not rename it.
        const usable = offered.has(advertised) || (await resolve(hostOf(url))).length > 0;
        const id = usable ? advertised : fallbackUrl(asked, url);
        if (wanted) answered.set(id, { OPCUA_DISCOVERY_URL: id });
        else if (!answered.has(id)) answered.set(id, undefined);
      });
      await Promise.all(checked);
    };

    await Promise.all(
      discoveryUrls.map((url) => ask(url).catch((error) => warnings.push(cannot(`ask ${url}`, error).message))),
    );
    signal.throwIfAborted();
    return { answered, warnings };
  };
}

/** The ID of a server whose advertised host does not resolve: as in Akri, the URL that was asked. */
function fallbackUrl(asked: string, advertised: URL): string {
  const { pathname, href } = new URL(asked);
  if (pathname.length > 1) return asked;
  return href + (href.endsWith("/") ? advertised.pathname.slice(1) : advertised.pathname);
}
