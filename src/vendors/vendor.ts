import type * as v from "valibot";
import type { FileSchema } from "../config/schema.ts";

/** A config as it would be written in a file. */
export type NativeConfig = v.InferInput<typeof FileSchema>;

export type Environment = Readonly<Record<string, string | undefined>>;

type Translation =
  | {
      readonly config: NativeConfig;
      /** Settings that the vendor's plugin would silently ignore. */
      readonly warnings: readonly string[];
    }
  /** For --help and --version. */
  | { readonly print: string };

/**
 * Reads a vendor's flags, variables and files. Throws an InputError for a wrong or unsupported setting. An import may be
 * saved beside other config files, so it sets a key of the whole agent only if the user gave the vendor's setting.
 */
export type Translate = (
  args: readonly string[],
  env: Environment,
  verb?: "as" | "import",
  devDirectory?: string,
) => Translation;

/** Kept even when empty: the root, and the keys that select a source. */
const KEPT_KEYS = ["", "nvidia", "generic"];

/** Drops empty objects and lists, so that `import` prints a config as a person would write it. */
export function omitEmpty(config: NativeConfig): NativeConfig {
  return JSON.parse(JSON.stringify(config), function (this: unknown, key, value: unknown) {
    const empty = typeof value === "object" && value && Object.keys(value).length === 0;
    return empty && !KEPT_KEYS.includes(key) && !Array.isArray(this) ? undefined : value;
  });
}
