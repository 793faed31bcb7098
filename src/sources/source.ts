import type { Directories } from "../config/config.ts";
import type { Device } from "../model/device.ts";
import type { Clock } from "../runtime/clock.ts";
import type { FileWatcher, Notice } from "../runtime/file-watcher.ts";

export interface Scan {
  /** Everything there is. */
  readonly devices: readonly Device[];
  /** What matched but cannot be offered, and why. */
  readonly warnings: readonly string[];
}

/** Describes hardware, and knows nothing of kubelet. */
export interface Source {
  /**
   * Called again when a file given to `notice` before the first await changes, and on a slow poll. It answers undefined
   * until it knows. Neither that nor a throw removes a device.
   */
  scan(notice: Notice): Scan | undefined | Promise<Scan | undefined>;
  close?(): void;
}

export interface SourceContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly files: FileWatcher;
  /** Only looking: nothing is to be written. */
  readonly dryRun?: boolean;
}
