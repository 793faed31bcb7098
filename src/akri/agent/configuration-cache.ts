import { rmSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { HandlerDevices } from "../../model/discovered.ts";
import { cannot } from "../../runtime/errors.ts";
import { listDirectory } from "../../runtime/files.ts";
import { StoredFile } from "../../runtime/stored-file.ts";
import { ParsedSpec } from "./parsed-spec.ts";

/** In the stored format, `recipe` is the parsed spec and `claims` are the reservations. */
const CachedConfiguration = v.object({
  node: v.string(),
  identity: v.object({ namespace: v.string(), name: v.string(), uid: v.string(), creationTimestamp: v.string() }),
  recipe: ParsedSpec,
  found: v.optional(HandlerDevices),
  claims: v.array(v.object({ instance: v.string(), slot: v.string(), deviceId: v.optional(v.string()) })),
});

/** The content of `served.json`: all that is needed to serve a Configuration without the API server. */
export type CachedConfiguration = v.InferOutput<typeof CachedConfiguration>;
export type Identity = CachedConfiguration["identity"];

/** One Configuration's state directory, which survives restarts and power cuts. */
export class ConfigurationCache {
  readonly directory: string;
  private file?: StoredFile<typeof CachedConfiguration>;

  constructor(state: string, { namespace, name }: Pick<Identity, "namespace" | "name">) {
    this.directory = join(state, "akri", namespace, name);
  }

  /**
   * Reads every cache file. An unusable one is reported in `errors`, and left until its Configuration is served again.
   */
  static readAll(state: string): { cached: CachedConfiguration[]; errors: string[] } {
    const below = (directory: string): string[] => listDirectory(directory).map((name) => join(directory, name));
    const files = below(join(state, "akri")).flatMap(below).map(fileIn);
    return {
      cached: files.flatMap(({ content }) => content ?? []),
      errors: files.flatMap(({ readError }) => readError?.message ?? []),
    };
  }

  /** Overwrites even an unusable file, since its content can be rebuilt from the API server. */
  save(content: CachedConfiguration): void {
    this.file ??= fileIn(this.directory);
    this.file.overwrite(content);
  }

  erase(): void {
    try {
      rmSync(this.directory, { recursive: true, force: true });
    } catch (error) {
      throw cannot(`remove ${this.directory}`, error);
    }
  }
}

/** Only its owner can read the file, since a literal discovery property may be a credential. */
function fileIn(directory: string): StoredFile<typeof CachedConfiguration> {
  return new StoredFile(join(directory, "served.json"), CachedConfiguration);
}
