import * as fs from "node:fs/promises";
import * as v from "valibot";
import { ignoreMissing } from "./async-files.ts";
import { NoAnswerError } from "./call-gate.ts";
import { cannot } from "./errors.ts";
import { inOrder, removeFile, writeAtomically } from "./ordered-files.ts";
import { Semaphore } from "./semaphore.ts";

const VERSION = 1;

const Versioned = v.pipe(v.string(), v.parseJson(), v.looseObject({ version: v.number() }));

/** Why a file could not be used. If it is `hung` or `unreadable`, a later read may succeed. */
export interface ReadError {
  readonly kind: "hung" | "unreadable" | "damaged" | "newer";
  readonly message: string;
}

/** Has neither field if the file does not exist. */
export interface Reading<Content> {
  readonly content?: Content;
  readonly readError?: ReadError;
}

export interface StoredFileOptions {
  /** For a file that can hold no credential: it is indented, and any user may read it. */
  readonly isPublic?: boolean;
}

let changesAllowed: Promise<void> | undefined;

/** Postpones every change to a stored file, for as long as the files are another agent's. */
export function postponeChangesUntil(allowed: Promise<void>): void {
  changesAllowed = allowed.then(() => {
    changesAllowed = undefined;
  });
}

/** Whether the file may yet turn out to have content. */
export function isUnread(readError: ReadError | undefined): readError is ReadError & { kind: "hung" | "unreadable" } {
  return readError?.kind === "hung" || readError?.kind === "unreadable";
}

/**
 * A JSON file with a format version, read whole or not at all, and replaced atomically. Calls take effect in order, and
 * fail if the file hangs. A write that failed may still land, but never after a later one.
 */
export class StoredFile<Schema extends v.GenericSchema<object>> {
  readonly damagedPath: string;
  /** What is on disk. Absent before the first read, and after a read or a write that failed. */
  private known?: { readonly text?: string; readonly readError?: ReadError };
  private readonly mutex = new Semaphore(1);

  constructor(
    readonly path: string,
    private readonly schema: Schema,
    private readonly options: StoredFileOptions = {},
  ) {
    this.damagedPath = `${path}.damaged`;
  }

  /** Why the file's content cannot be used, if it is damaged or newer and has not been replaced since. */
  get formatError(): string | undefined {
    return this.known?.readError?.message;
  }

  /** Never rejects. */
  read(): Promise<Reading<v.InferOutput<Schema>>> {
    return this.mutex.run(() => this.load());
  }

  /** Writes the file. One from a newer release is left untouched, and a damaged or unreadable one is set aside first. */
  save(content: v.InferOutput<Schema>): Promise<void> {
    return this.whenAllowed(async () => {
      const readError = await this.checkBeforeWrite();
      if (readError?.kind === "newer") return;
      if (readError) await this.rename();
      await this.write(content);
    });
  }

  /** Writes the file whatever it held. For caches, whose content can be fetched again. */
  overwrite(content: v.InferOutput<Schema>): Promise<void> {
    return this.whenAllowed(async () => {
      await this.checkBeforeWrite();
      await this.write(content);
    });
  }

  /** Renames the file to `damagedPath`. */
  setAside(): Promise<void> {
    return this.whenAllowed(() => this.rename());
  }

  remove(): Promise<void> {
    return this.whenAllowed(() => this.change(undefined, removeFile(this.path)));
  }

  private whenAllowed(change: () => Promise<void>): Promise<void> {
    if (!changesAllowed) return this.mutex.run(change);
    return changesAllowed.then(() => {
      this.known = undefined; // The other agent may have written the file meanwhile.
      return this.mutex.run(change);
    });
  }

  private async load(): Promise<Reading<v.InferOutput<Schema>>> {
    const { path } = this;
    try {
      const text = await inOrder(path, () => fs.readFile(path, "utf8")).catch(ignoreMissing);
      const reading = text === undefined ? {} : this.parse(text);
      this.known = { text, readError: reading.readError };
      return reading;
    } catch (error) {
      this.known = undefined;
      const kind = error instanceof NoAnswerError ? "hung" : "unreadable";
      return { readError: { kind, message: cannot(`read ${path}`, error).message } };
    }
  }

  private parse(text: string): Reading<v.InferOutput<Schema>> {
    const json = v.safeParse(Versioned, text);
    const version = json.success ? json.output.version : 0;
    const parsed = version === VERSION ? v.safeParse(this.schema, json.output) : undefined;
    if (parsed?.success) return { content: parsed.output };
    if (version > VERSION)
      return { readError: { kind: "newer", message: `${this.path} is from a newer devplugd, and is not used` } };
    return { readError: { kind: "damaged", message: `cannot read ${this.path}: it is damaged` } };
  }

  /** Reads the file unless it is known. Throws if it hangs, since nothing may be wrong with its content. */
  private async checkBeforeWrite(): Promise<ReadError | undefined> {
    const { readError } = this.known ?? (await this.load());
    if (readError?.kind === "hung") throw new Error(readError.message);
    return readError;
  }

  private async write(content: v.InferOutput<Schema>): Promise<void> {
    const { isPublic } = this.options;
    const text = `${JSON.stringify({ version: VERSION, ...content }, undefined, isPublic ? 2 : 0)}\n`;
    if (text !== this.known?.text) await this.change(text, writeAtomically(this.path, text, isPublic ? 0o644 : 0o600));
  }

  private rename(): Promise<void> {
    const { path, damagedPath } = this;
    return this.change(undefined, inOrder(path, () => fs.rename(path, damagedPath)).catch(ignoreMissing));
  }

  private async change(text: string | undefined, writing: Promise<void>): Promise<void> {
    try {
      await writing;
      this.known = { text };
    } catch (error) {
      this.known = undefined;
      throw cannot(`write ${this.path}`, error);
    }
  }
}
