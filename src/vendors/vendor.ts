import type * as v from "valibot";
import type { FileSchema } from "../config/schema.ts";

/** A config as it would be written in a file. */
export type NativeConfig = v.InferInput<typeof FileSchema>;

export type Environment = Readonly<Record<string, string | undefined>>;

type Translation =
  | {
      readonly config: NativeConfig;
      /** What the vendor would have ignored in silence. */
      readonly warnings: readonly string[];
    }
  /** For --help and --version. */
  | { readonly print: string };

/** Reads a vendor's flags, variables and files. It throws an InputError on what is wrong or cannot be honoured. */
export type Translate = (args: readonly string[], env: Environment) => Translation;

/** An empty source still says which source it is. */
const TELLING_KEYS = ["", "nvidia", "generic"];

/** Leaves out what says nothing, so that `import` prints a config as a person would write it. */
export function withoutBlanks(config: NativeConfig): NativeConfig {
  return JSON.parse(JSON.stringify(config), function (this: unknown, key, value: unknown) {
    const blank = typeof value === "object" && value && Object.keys(value).length === 0;
    return blank && !TELLING_KEYS.includes(key) && !Array.isArray(this) ? undefined : value;
  });
}
