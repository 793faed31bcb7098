import type { Directories, ResourceSpec } from "../config/config.ts";
import type { Clock } from "../runtime/clock.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import { isolatedCpus } from "./isolated-cpus.ts";
import type { NvidiaSources } from "./nvidia/nvidia.ts";
import { paths } from "./paths.ts";
import type { Source } from "./source.ts";

export interface SourceContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly log: Log;
  readonly files: FileWatcher;
}

/** Opens the source that a resource's config asks for. */
export class Sources {
  private nvidia?: NvidiaSources;

  constructor(private readonly context: SourceContext) {}

  /** The source calls `changed` when it has news that no noticed file would bring. */
  open(spec: ResourceSpec, changed: () => void): Source {
    if (spec.paths) return paths(spec.paths, spec);
    if (spec.nvidia) {
      const { NvidiaSources } = require("./nvidia/nvidia.ts") as typeof import("./nvidia/nvidia.ts");
      this.nvidia ??= new NvidiaSources(this.context);
      return this.nvidia.open(spec, spec.nvidia, changed);
    }
    return isolatedCpus(this.context.directories.sys);
  }
}
