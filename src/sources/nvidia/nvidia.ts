import type { ResourceSpec } from "../../config/config.ts";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { Source } from "../source.ts";
import type { SourceContext } from "../sources.ts";

export class NvidiaSources {
  constructor(readonly context: SourceContext) {}

  open(_spec: ResourceSpec, _settings: NvidiaSettings, _changed: () => void): Source {
    return { scan: () => undefined };
  }
}
