import type * as v from "valibot";
import type { FileSchema } from "../config/schema.ts";

/** A config as it would be written in a file. */
export type NativeConfig = v.InferInput<typeof FileSchema>;

export type Environment = Readonly<Record<string, string | undefined>>;

export type Translation =
  | {
      readonly config: NativeConfig;
      /** What the vendor would have ignored in silence. */
      readonly warnings: readonly string[];
    }
  /** For --help and --version. */
  | { readonly print: string };

/** Reads a vendor's flags, variables and files. It throws an InputError on what is wrong or cannot be honoured. */
export type Translate = (args: readonly string[], env: Environment) => Translation;
