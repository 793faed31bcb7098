import {
  chmodSync,
  closeSync,
  copyFileSync,
  fsyncSync,
  openSync,
  readFileSync,
  readlinkSync,
  rmdirSync,
  symlinkSync,
} from "node:fs";
import { dirname } from "node:path";
import { cannot } from "../runtime/errors.ts";
import {
  listDirectory,
  lstat,
  removeFile,
  replaceFile,
  stat,
  unlessMissing,
  writeAtomically,
} from "../runtime/files.ts";

// Each function is idempotent, and returns a line for the user if it changed anything.

export function put(path: string, content: string | Buffer, mode = 0o644): string[] {
  return change("write", "Wrote", path, () => {
    if (unlessMissing(() => readFileSync(path))?.equals(Buffer.from(content))) return false;
    writeAtomically(path, content, mode);
    return true;
  });
}

/**
 * Like `put`, for a large file. One large write would leave it in the page cache as huge pages, and a process that runs
 * it would then have about 10 MiB more resident.
 */
export function copy(path: string, source: string, mode: number): string[] {
  return change("write", "Wrote", path, () => {
    if (unlessMissing(() => readFileSync(path))?.equals(readFileSync(source))) return false;
    replaceFile(path, (temporary) => {
      copyFileSync(source, temporary);
      chmodSync(temporary, mode);
      const descriptor = openSync(temporary, "r");
      try {
        fsyncSync(descriptor);
      } finally {
        closeSync(descriptor);
      }
    });
    return true;
  });
}

export function link(path: string, target: string): string[] {
  return change("link", "Linked", path, () => {
    if (lstat(path)?.isSymbolicLink() && readlinkSync(path) === target) return false;
    replaceFile(path, (temporary) => symlinkSync(target, temporary));
    return true;
  });
}

export function remove(path: string): string[] {
  return change("remove", "Removed", path, () => {
    // On a read-only file system, even removing what is not there fails.
    if (!lstat(path)) return false;
    removeFile(path);
    return true;
  });
}

export function removeDropIn(path: string): string[] {
  const removed = remove(path);
  if (removed.length > 0 && listDirectory(dirname(path)).length === 0) rmdirSync(dirname(path));
  return removed;
}

/** Remembers files as they are now, and returns a function that puts them back. */
export function snapshot(paths: readonly string[]): () => string[] {
  const files = paths.map((path) => ({
    path,
    mode: stat(path)?.mode,
    content: unlessMissing(() => readFileSync(path)),
  }));
  return () => files.flatMap(({ path, content, mode }) => (content ? put(path, content, mode) : remove(path)));
}

function change(verb: string, done: string, path: string, apply: () => boolean): string[] {
  try {
    return apply() ? [`${done} ${path}`] : [];
  } catch (error) {
    throw cannot(`${verb} ${path}`, error);
  }
}
