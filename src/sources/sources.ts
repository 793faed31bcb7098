import { join } from "node:path";
import { type ResourceSpec, stateDirectoryOf } from "../config/config.ts";
import { HardwareSources } from "./hardware/hardware.ts";
import { Memory } from "./hardware/memory.ts";
import { isolatedCpus } from "./isolated-cpus.ts";
import { paths } from "./paths.ts";
import type { Source, SourceContext } from "./source.ts";

/** Opens the source that a resource's config asks for. */
export class Sources {
  private readonly hardware: HardwareSources;

  constructor(private readonly context: SourceContext) {
    this.hardware = new HardwareSources(context);
  }

  /** The source calls `changed` when it has news that no noticed file would bring. */
  open(spec: ResourceSpec, changed: () => void): Source {
    const { directories, dryRun } = this.context;
    if (spec.isolatedCpus) return isolatedCpus(directories.sys);
    const memory = new Memory(join(stateDirectoryOf(directories, spec.name), "hardware.json"), !dryRun);
    return spec.paths ? paths(spec.paths, spec, directories, memory) : this.hardware.open(spec, memory, changed);
  }
}
