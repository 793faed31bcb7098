import { renameSync } from "node:fs";
import * as v from "valibot";
import { cannot } from "./errors.ts";
import { readText, removeFile, unlessMissing, writeAtomically } from "./files.ts";

const VERSION = 1;

const Versioned = v.pipe(v.string(), v.parseJson(), v.looseObject({ version: v.number() }));

/** Why an existing file could not be used. */
export interface ReadError {
  readonly kind: "unreadable" | "damaged" | "newer";
  readonly message: string;
}

export interface StoredFileOptions {
  /** For a file that can hold no credential: it is indented, and any user may read it. */
  readonly isPublic?: boolean;
}

/** A JSON file with a format version, read whole or not at all when it is opened, and replaced atomically. */
export class StoredFile<Schema extends v.GenericSchema<object>> {
  /** The content when the file was opened. `save` does not update it. */
  readonly content?: v.InferOutput<Schema>;
  readError?: ReadError;
  readonly damagedPath: string;
  private onDisk?: string;

  constructor(
    readonly path: string,
    schema: Schema,
    private readonly options: StoredFileOptions = {},
  ) {
    this.damagedPath = `${path}.damaged`;
    try {
      this.onDisk = readText(path);
    } catch (error) {
      this.readError = { kind: "unreadable", message: cannot(`read ${path}`, error).message };
    }
    if (this.onDisk === undefined) return;

    const json = v.safeParse(Versioned, this.onDisk);
    const version = json.success ? json.output.version : 0;
    const parsed = version === VERSION ? v.safeParse(schema, json.output) : undefined;
    if (parsed?.success) this.content = parsed.output;
    else if (version > VERSION)
      this.readError = { kind: "newer", message: `${path} is from a newer devplugd, and is not used` };
    else this.readError = { kind: "damaged", message: `cannot read ${path}: it is damaged` };
  }

  /** Writes the file. One from a newer release is left untouched, and a damaged or unreadable one is set aside first. */
  save(content: v.InferOutput<Schema>): void {
    if (this.readError?.kind === "newer") return;
    if (this.readError) this.setAside();
    this.overwrite(content);
  }

  /** Writes the file whatever it held. For caches, whose content can be fetched again. */
  overwrite(content: v.InferOutput<Schema>): void {
    const { isPublic } = this.options;
    const text = `${JSON.stringify({ version: VERSION, ...content }, undefined, isPublic ? 2 : 0)}\n`;
    if (text !== this.onDisk) this.change(text, () => writeAtomically(this.path, text, isPublic ? 0o644 : 0o600));
  }

  /** Renames the file to `damagedPath`. */
  setAside(): void {
    this.change(undefined, () => unlessMissing(() => renameSync(this.path, this.damagedPath)));
  }

  remove(): void {
    this.change(undefined, () => removeFile(this.path));
  }

  private change(outcome: string | undefined, write: () => void): void {
    try {
      write();
    } catch (error) {
      throw cannot(`write ${this.path}`, error);
    }
    [this.onDisk, this.readError] = [outcome, undefined];
  }
}
