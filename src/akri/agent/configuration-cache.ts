import { join } from "node:path";
import * as v from "valibot";
import { HandlerDevices } from "../../model/discovered.ts";
import { listDirectory } from "../../runtime/async-files.ts";
import { messageOf } from "../../runtime/errors.ts";
import { removeIfEmpty } from "../../runtime/ordered-files.ts";
import { Semaphore } from "../../runtime/semaphore.ts";
import { StoredFile } from "../../runtime/stored-file.ts";
import { type Inspections, inspect } from "./inspection.ts";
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

export interface CacheContents {
  readonly cached: readonly (CachedConfiguration & { readonly inspections: Inspections })[];
  readonly errors: readonly string[];
}

/** Orders the changes of all caches, so that a deleted Configuration's never follow those of its successor. */
const mutex = new Semaphore(1);

/** One Configuration's state directory, which survives restarts and power cuts. */
export class ConfigurationCache {
  readonly linksDirectory: string;
  private readonly directory: string;
  private readonly file: StoredFile<typeof CachedConfiguration>;

  constructor(state: string, { namespace, name }: Pick<Identity, "namespace" | "name">) {
    this.directory = join(state, "akri", namespace, name);
    this.linksDirectory = join(this.directory, "links");
    this.file = fileIn(this.directory);
  }

  /** Reads every cache file. An unusable one is reported, and left until its Configuration is served again. */
  static async readAll(state: string, sysDirectory: string): Promise<CacheContents> {
    const errors: string[] = [];
    const below = async (directory: string): Promise<string[]> => {
      const names = await listDirectory(directory).catch((error: unknown) => void errors.push(messageOf(error)));
      return (names ?? []).map((name) => join(directory, name));
    };
    const directories = (await Promise.all((await below(join(state, "akri"))).map(below))).flat();
    const cached = directories.map(async (directory) => {
      const { content, readError } = await fileIn(directory).read();
      if (readError) errors.push(readError.message);
      return content ? { ...content, inspections: await inspect(sysDirectory, content.found?.devices ?? []) } : [];
    });
    return { cached: (await Promise.all(cached)).flat(), errors };
  }

  /** Overwrites even an unusable file, since its content can be rebuilt from the API server. */
  save(content: CachedConfiguration): Promise<void> {
    return mutex.run(() => this.file.overwrite(content));
  }

  /** Removes the file, and the directory once `linksRemoved` has settled. */
  erase(linksRemoved: Promise<void>): Promise<void> {
    return mutex.run(async () => {
      await Promise.all([this.file.remove(), linksRemoved]);
      await removeIfEmpty(this.directory);
    });
  }
}

/** Only its owner can read the file, since a literal discovery property may be a credential. */
function fileIn(directory: string): StoredFile<typeof CachedConfiguration> {
  return new StoredFile(join(directory, "served.json"), CachedConfiguration);
}
