import type { NetworkSettings } from "../../config/network-schema.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Handler } from "./handler.ts";
import { parseOnvifDetails } from "./onvif/details.ts";
import { parseOpcuaDetails } from "./opcua/details.ts";
import { PeriodicDiscovery } from "./periodic-discovery.ts";

export interface NetworkOptions {
  readonly clock: Clock;
  /** Asked for each search, so a reload needs no new handler. */
  readonly settings: () => NetworkSettings;
}

/** Details are checked at once. The protocols and their libraries load with the first search. */
export function networkHandlers({ clock, settings }: NetworkOptions): [name: string, handler: Handler][] {
  const onvif: Handler = (request, changed) => {
    const details = parseOnvifDetails(request.details);
    const options = { clock, details, properties: request.properties, settings: () => settings().onvif };
    return new PeriodicDiscovery({
      clock,
      changed,
      known: request.previous?.devices ?? [],
      intervalSeconds: () => settings().onvif?.intervalSeconds,
      load: async () => (await import("./onvif/onvif.ts")).onvifRound(options),
    });
  };
  const opcua: Handler = (request, changed) => {
    const details = parseOpcuaDetails(request.details);
    return new PeriodicDiscovery({
      clock,
      changed,
      known: request.previous?.devices ?? [],
      intervalSeconds: () => settings().opcua?.intervalSeconds,
      load: async () => (await import("./opcua/opcua.ts")).opcuaRound({ clock, details }),
    });
  };
  return [
    ["onvif", onvif],
    ["opcua", opcua],
  ];
}
