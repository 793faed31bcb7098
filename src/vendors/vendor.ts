import type * as v from "valibot";
import { stringify } from "yaml";
import type { ConfigText } from "../config/config.ts";
import type { FileSchema } from "../config/schema.ts";
import type { FileWatcher } from "../runtime/file-watcher.ts";

/** A config as it would be written in a file. */
export type NativeConfig = v.InferInput<typeof FileSchema>;

export type Environment = Readonly<Record<string, string | undefined>>;

/** Several configs, of which a node gets the one that its label names. */
export interface ConfigsByLabel {
  readonly label: string;
  readonly byName: ReadonlyMap<string, NativeConfig>;
  readonly unlabelled?: NativeConfig;
  /** Other nodes get none. */
  readonly nodeSelector?: Readonly<Record<string, string>>;
}

/** Tracks which of a vendor's config files applies to this node. */
export interface SettingsFollower {
  /** Why that is not known just now. */
  readonly waitingFor?: string;
  read(): ConfigText | undefined;
  follow(files: FileWatcher, onChange: () => void): void;
}

export type Translation =
  | {
      readonly config: NativeConfig;
      /** Settings that the vendor's plugin would silently ignore. */
      readonly warnings: readonly string[];
    }
  /** Only for `import`. */
  | { readonly byLabel: ConfigsByLabel; readonly warnings: readonly string[] }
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
  /** Reads the config file, where a `SettingsFollower` has chosen it. */
  chosen?: () => ConfigText | undefined,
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

/** `import` prints this text and `as` runs it, so their resources cannot differ. */
export function configTextOf(vendor: string, config: NativeConfig): ConfigText {
  return { file: translatedFileOf(vendor), text: stringify({ version: 1, ...config }, { lineWidth: 0 }) };
}

export function translatedFileOf(vendor: string): string {
  return `(the settings of ${vendor}, translated)`;
}
