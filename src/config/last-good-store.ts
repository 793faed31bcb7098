import { join } from "node:path";
import * as v from "valibot";
import { StoredFile } from "../runtime/stored-file.ts";
import type { ConfigText } from "./config.ts";

const Stored = v.object({
  /** The main file's path, or a vendor's name and flags. */
  origin: v.array(v.string()),
  variables: v.optional(v.record(v.string(), v.nullable(v.string()))),
  texts: v.optional(v.array(v.object({ file: v.string(), text: v.string() }))),
  /** In place of `texts`: the state directory that has them. */
  stateDirectory: v.optional(v.string()),
});

interface StoreOptions {
  /** The environment variables that the texts depend on; null for one that is not set. */
  readonly variables?: Readonly<Record<string, string | null>>;
  /** A fixed directory that records where the state directory is, since the file that names it may be the broken one. */
  readonly defaultState?: string;
  /** Without it, that record is only read. */
  readonly recordsLocation?: boolean;
}

/** Keeps the last good texts of one config across restarts. Only root can read them, since they can hold secrets. */
export class LastGoodStore {
  constructor(
    private readonly origin: readonly string[],
    private readonly options: StoreOptions = {},
  ) {}

  /** `likelyState` is the state directory as far as the current files tell. Gives nothing if no copy can be used. */
  async read(likelyState: string): Promise<ConfigText[]> {
    const { defaultState } = this.options;
    const inDefault = defaultState ? (await this.open(defaultState).read()).content : undefined;
    const recorded = inDefault?.stateDirectory;
    for (const directory of [recorded, likelyState, defaultState]) {
      const content = directory === defaultState ? inDefault : directory && (await this.open(directory).read()).content;
      const { texts, variables = {} } = content || {};
      const hasSameVariables = Object.entries(variables).every(
        ([name, value]) => (process.env[name] ?? null) === value,
      );
      if (texts && hasSameVariables) return texts;
    }
    return [];
  }

  /** Writes only what has changed. */
  async save(stateDirectory: string, texts: readonly ConfigText[]): Promise<void> {
    const { variables, defaultState, recordsLocation } = this.options;
    const origin = [...this.origin];
    await this.open(stateDirectory).save({ origin, variables, texts: [...texts] });
    if (!defaultState || !recordsLocation || join(defaultState, ".") === join(stateDirectory, ".")) return;
    try {
      await this.open(defaultState).save({ origin, stateDirectory });
    } catch {
      // The state directory may have been moved because the default one cannot be written.
    }
  }

  /** Each config has its own file, so that agents can share a state directory. */
  private open(stateDirectory: string): StoredFile<typeof Stored> {
    const name = Bun.SHA256.hash(JSON.stringify(this.origin), "hex").slice(0, 16);
    return new StoredFile(join(stateDirectory, "configs", `${name}.json`), Stored);
  }
}
