import type { Device } from "../model/device.ts";
import type { Notice } from "../runtime/file-watcher.ts";

export interface Scan {
  /** Everything there is. */
  readonly devices: readonly Device[];
  /** What matched but cannot be offered, and why. */
  readonly warnings: readonly string[];
}

/** Describes hardware, and knows nothing of kubelet. */
export interface Source {
  /**
   * Called again when a file given to `notice` changes, and on a slow poll. It must be quick: a source with slow work
   * does that elsewhere, and answers undefined until it knows. Neither that nor a throw removes a device.
   */
  scan(notice: Notice): Scan | undefined;
  close?(): void;
}
