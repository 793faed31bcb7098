import { join } from "node:path";
import { type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import { genericGroups } from "./generic-groups.ts";
import { HardwareSources } from "./hardware/hardware.ts";
import { Memory } from "./hardware/memory.ts";
import { isolatedCpus } from "./isolated-cpus.ts";
import type { NvidiaSources } from "./nvidia/nvidia.ts";
import { paths } from "./paths.ts";
import type { Source, SourceContext } from "./source.ts";

/** Opens the source that a resource's config asks for. */
export class Sources {
  readonly hardware: HardwareSources;
  private nvidia?: NvidiaSources;

  constructor(private readonly context: SourceContext) {
    this.hardware = new HardwareSources(context);
  }

  /** The source calls `changed` when it has news that no noticed file would bring. */
  open(spec: ResourceSpec, changed: () => void): Source {
    const { directories, dryRun } = this.context;
    if (spec.isolatedCpus) return isolatedCpus(directories.sys);
    if (spec.generic) return genericGroups(spec.generic, this.context, changed);
    if (spec.handler) {
      const { handlerSource } = require("./handler.ts") as typeof import("./handler.ts");
      return handlerSource(spec.name, spec.handler, this.context, changed);
    }
    if (spec.nvidia) {
      const { NvidiaSources } = require("./nvidia/nvidia.ts") as typeof import("./nvidia/nvidia.ts");
      this.nvidia ??= new NvidiaSources(this.context);
      return this.nvidia.open(spec, spec.nvidia, changed);
    }
    const memory = new Memory(join(stateDirectoryOf(directories, spec.name), "hardware.json"), !dryRun);
    return spec.paths ? paths(spec.paths, spec, directories, memory) : this.hardware.open(spec, memory, changed);
  }
}
