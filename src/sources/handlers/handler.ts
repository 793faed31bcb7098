import type { DiscoveryRequest, HandlerDevices } from "../../model/discovered.ts";
import type { Scannable } from "../scanner.ts";

export interface Findings extends HandlerDevices {
  /** Reported as problems, and for an Akri Configuration also as Warning Events. */
  readonly warnings: readonly string[];
  /** Why a device that is not listed may be there all the same. */
  readonly doubt?: string;
}

/** A handler's running discovery for one Akri Configuration or one resource. */
export type Discovery = Scannable<Findings>;

/** Starts a discovery, or throws for bad details. The discovery calls `changed` to ask for a scan. */
export type Handler = (request: DiscoveryRequest, changed: () => void) => Discovery;
