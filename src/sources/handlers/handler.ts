import type { DiscoveryRequest, HandlerDevices } from "../../model/discovered.ts";
import type { Notice } from "../../runtime/file-watcher.ts";

export interface Findings extends HandlerDevices {
  /** Each becomes a Warning Event on the Configuration. */
  readonly warnings: readonly string[];
}

/** One Configuration's search for devices. */
export interface Discovery {
  /**
   * Called again when a file given to `notice` before the first await changes, and on a slow poll. It answers undefined
   * until it knows. Neither that nor a throw removes a device.
   */
  scan(notice: Notice): Findings | undefined | Promise<Findings | undefined>;
  close?(): void;
}

/** Throws for bad details. The discovery calls `changed` when it has news that no noticed file would bring. */
export type Handler = (request: DiscoveryRequest, changed: () => void) => Discovery;
