import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { isMissing } from "./errors.ts";

/** The result of a file operation, or undefined if its path does not exist. Other errors are thrown. */
export function unlessMissing<T>(operation: () => T): T | undefined {
  try {
    return operation();
  } catch (error) {
    if (isMissing(error)) return undefined;
    throw error;
  }
}

export function listDirectory(path: string): string[] {
  return unlessMissing(() => fs.readdirSync(path)) ?? [];
}

export function stat(path: string): fs.Stats | undefined {
  return unlessMissing(() => fs.statSync(path, { throwIfNoEntry: false }));
}

export function lstat(path: string): fs.Stats | undefined {
  return unlessMissing(() => fs.lstatSync(path, { throwIfNoEntry: false }));
}

export function readText(path: string): string | undefined {
  return unlessMissing(() => fs.readFileSync(path, "utf8"));
}

export function removeFile(path: string): void {
  unlessMissing(() => fs.unlinkSync(path));
}

/** Has `create` make a file beside `path`, then renames it into place: a reader sees the old or the new, whole. */
export function replaceFile(path: string, create: (temporary: string) => void): void {
  const temporary = join(dirname(path), `.${basename(path)}.new`);
  fs.mkdirSync(dirname(path), { recursive: true, mode: 0o755 });
  removeFile(temporary);
  try {
    create(temporary);
    fs.renameSync(temporary, path);
  } finally {
    removeFile(temporary);
  }
}

/** Replaces a file. It is flushed before the rename, so that a power cut cannot leave an empty file. */
export function writeAtomically(path: string, content: string | Uint8Array, mode = 0o644): void {
  replaceFile(path, (temporary) => {
    const descriptor = fs.openSync(temporary, "wx", mode);
    try {
      fs.writeFileSync(descriptor, content);
      fs.fchmodSync(descriptor, mode);
      fs.fsyncSync(descriptor);
    } finally {
      fs.closeSync(descriptor);
    }
  });
}
