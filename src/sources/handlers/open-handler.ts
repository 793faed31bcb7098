import type { AkriSettings } from "../../config/akri-schema.ts";
import type { DiscoveryRequest } from "../../model/discovered.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { HardwareSources } from "../hardware/hardware.ts";
import { debugEcho } from "./debug-echo.ts";
import type { ExternalHandlers } from "./external/subscription.ts";
import type { Discovery } from "./handler.ts";
import { parseOnvifDetails } from "./onvif/details.ts";
import { parseOpcuaDetails } from "./opcua/details.ts";
import { PeriodicDiscovery } from "./periodic-discovery.ts";

export type HandlerSettings = Pick<AkriSettings, "debugEcho" | "onvif" | "opcua">;

export interface HandlerContext {
  readonly clock: Clock;
  readonly devDirectory: string;
  readonly hardware: HardwareSources;
  readonly externalHandlers: () => ExternalHandlers;
  /** Read at each scan, so a config reload restarts no discovery. */
  readonly settings: () => HandlerSettings;
}

/**
 * Starts the discovery that a request names, or throws for bad details. Any name that is not built in is an external
 * handler's, registered or not. Each protocol's code is loaded at its first use.
 */
export function openHandler(context: HandlerContext, request: DiscoveryRequest, changed: () => void): Discovery {
  const { clock, settings } = context;
  const periodic = { clock, changed, known: request.previous?.devices ?? [] };
  switch (request.external ? undefined : request.name) {
    case "udev": {
      const { udev } = require("./udev.ts") as typeof import("./udev.ts");
      return udev(context.hardware, context.devDirectory, request, changed);
    }
    case "debugEcho":
      return debugEcho(request, () => settings().debugEcho);
    case "onvif": {
      const details = parseOnvifDetails(request.details);
      const options = { clock, details, properties: request.properties, settings: () => settings().onvif };
      return new PeriodicDiscovery({
        ...periodic,
        intervalSeconds: () => settings().onvif?.intervalSeconds,
        load: async () => (await import("./onvif/onvif.ts")).onvifSearch(options),
      });
    }
    case "opcua": {
      const details = parseOpcuaDetails(request.details);
      return new PeriodicDiscovery({
        ...periodic,
        intervalSeconds: () => settings().opcua?.intervalSeconds,
        load: async () => (await import("./opcua/opcua.ts")).opcuaSearch({ clock, details }),
      });
    }
    default: {
      const { external } = require("./external/external.ts") as typeof import("./external/external.ts");
      return external(context.externalHandlers(), request, changed);
    }
  }
}
