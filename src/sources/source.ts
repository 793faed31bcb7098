import type { Directories, ResourceSpec } from "../config/config.ts";
import type { ContainerEdits, Device } from "../model/device.ts";
import type { AllocationRequest, Slots } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import type { ExternalHandlers } from "./handlers/external/subscription.ts";
import type { Scannable } from "./scanner.ts";

export interface Scan {
  /** The complete list. */
  readonly devices: readonly Device[];
  /** What matched but cannot be offered, and why. */
  readonly warnings: readonly string[];
  /** Why a device that is missing or unhealthy here may work all the same. No pod is evicted on such a scan. */
  readonly doubt?: string;
  /** How the devices were found, where there is more than one way. `status` shows it. */
  readonly method?: string;
  /** Further resources, such as one for each MIG profile. A configured resource of the same name wins. */
  readonly derived?: readonly ResourceSpec[];
}

/** Finds one resource's devices, and knows nothing of kubelet. */
export interface Source extends Scannable<Scan> {
  /** What a container gets, if not just the devices' nodes. Takes one entry per replica, and may throw to refuse. */
  edits?(granted: readonly Device[]): ContainerEdits;
  /** Answers GetPreferredAllocation. Undefined leaves it to the resource's `placement`. */
  prefer?(slots: Slots, choice: AllocationRequest): string[] | undefined;
  /** For `discover` and `doctor`, after a scan: why all or part of the selection finds nothing. It may be slow. */
  explain?(found: readonly Device[]): string[] | Promise<string[]>;
  /** Likewise: what is doubtful about a selection that does find devices. */
  advise?(found: readonly Device[]): string[];
}

export interface SourceContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly log: Log;
  readonly files: FileWatcher;
  /** The registered external handlers. Absent in `discover` and `doctor`. */
  readonly handlers?: () => ExternalHandlers;
  /** Called when the node labels that describe its GPUs may have changed. */
  readonly onLabelsChange?: () => void;
  /** Set by `discover` and `doctor`. The source must write nothing. */
  readonly dryRun?: boolean;
}
