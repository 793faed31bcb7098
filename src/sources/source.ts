import type { Directories, ResourceSpec } from "../config/config.ts";
import type { ContainerEdits, Device } from "../model/device.ts";
import type { AllocationRequest, Slots } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { ExternalHandlers } from "./handlers/external/subscription.ts";
import type { Scannable } from "./scanner.ts";

export interface Scan {
  /** Everything there is. */
  readonly devices: readonly Device[];
  /** What matched but cannot be offered, and why. */
  readonly warnings: readonly string[];
  /** How the devices were found, where there is more than one way. `status` shows it. */
  readonly method?: string;
  /** Further resources whose names only the hardware can tell. A configured resource of the same name wins. */
  readonly derived?: readonly ResourceSpec[];
}

/** Finds one resource's devices, and knows nothing of kubelet. */
export interface Source extends Scannable<Scan> {
  /** In place of handing over the devices' nodes. It gets one entry per slot granted, and may throw to refuse. */
  edits?(granted: readonly Device[]): ContainerEdits;
  /** In place of the usual placement of replicas, unless it answers undefined. */
  prefer?(slots: Slots, choice: AllocationRequest): string[] | undefined;
  /** For `discover` and `doctor`, after a scan: why all or part of the selection finds nothing. It may be slow. */
  explain?(found: readonly Device[]): string[] | Promise<string[]>;
}

export interface SourceContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly log: Log;
  readonly files: FileWatcher;
  /** Only the agent has them. */
  readonly handlers?: () => ExternalHandlers;
  /** Only looking: nothing is to be written. */
  readonly dryRun?: boolean;
}
