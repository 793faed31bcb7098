import type { DeviceNode, Mount } from "../../model/device.ts";
import type { Notice } from "../../runtime/file-watcher.ts";

export interface DiscoveredDevice {
  /** What the Instance's name is made from. */
  readonly id: string;
  readonly properties: Readonly<Record<string, string>>;
  readonly mounts: readonly Mount[];
  /** A node's `link` need only be unique within its device. */
  readonly nodes: readonly DeviceNode[];
}

export interface Findings {
  /** Everything there is, in any order. */
  readonly devices: readonly DiscoveredDevice[];
  /** Whether other nodes may see the same devices. */
  readonly shared: boolean;
  /** Each becomes a Warning Event on the Configuration. */
  readonly warnings: readonly string[];
}

export interface DiscoveryRequest {
  readonly details: string;
  readonly properties: ReadonlyMap<string, Uint8Array>;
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

export type Handlers = ReadonlyMap<string, Handler>;
