import { renameSync } from "node:fs";
import * as v from "valibot";
import { cannot } from "../runtime/errors.ts";
import { readText, unlessMissing, writeAtomically } from "../runtime/files.ts";

const VERSION = 1;

/** A JSON file with a format version. One that cannot be used is never written over. */
export class StoredFile<Schema extends v.GenericSchema<object>> {
  readonly content?: v.InferOutput<Schema>;
  /** Why there is no content, although there is a file. */
  fault?: string;
  private isNewer = false;
  private written?: string;

  constructor(
    private readonly path: string,
    schema: Schema,
  ) {
    try {
      this.written = readText(path);
      if (this.written === undefined) return;
      const json = v.parse(v.pipe(v.string(), v.parseJson(), v.looseObject({ version: v.number() })), this.written);
      this.isNewer = json.version > VERSION;
      if (this.isNewer) this.fault = `${path} is from a newer devplugd; it is left as it is, and not used`;
      else this.content = v.parse(schema, json);
    } catch (error) {
      this.fault = cannot(`read ${path}`, v.isValiError(error) ? "it is damaged" : error).message;
    }
  }

  /** A damaged file is kept beside the new one. */
  save(content: v.InferOutput<Schema>): void {
    const text = `${JSON.stringify({ version: VERSION, ...content })}\n`;
    if (this.isNewer || text === this.written) return;
    try {
      if (this.fault) unlessMissing(() => renameSync(this.path, `${this.path}.damaged`));
      this.fault = undefined;
      writeAtomically(this.path, text, 0o600);
    } catch (error) {
      throw cannot(`write ${this.path}`, error);
    }
    this.written = text;
  }
}
