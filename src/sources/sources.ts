import type { Directories, ResourceSpec } from "../config/config.ts";
import { isolatedCpus } from "./isolated-cpus.ts";
import { paths } from "./paths.ts";
import type { Source } from "./source.ts";

/** Opens the source that a resource's config asks for. */
export class Sources {
  constructor(private readonly directories: Directories) {}

  open(spec: ResourceSpec, _changed: () => void): Source {
    if (spec.paths) return paths(spec.paths, spec);
    return isolatedCpus(this.directories.sys);
  }
}
