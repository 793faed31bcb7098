// Changes to files that cannot block the agent, and that take effect in the order in which they were asked for.

import * as fs from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { guarded, ignoreMissing } from "./async-files.ts";
import { systemClock, within } from "./clock.ts";
import { isMissing } from "./errors.ts";

const FLUSH_LIMIT_MS = 1000;

/** The last operation on each path that is in use. */
const lastByPath = new Map<string, Promise<unknown>>();

/**
 * Like `guarded`, but only after the earlier operations on `path`. One that timed out may still finish, but the later
 * ones fail until it has, so an old write never replaces a newer one.
 */
export function inOrder<T>(path: string, operation: () => Promise<T>): Promise<T> {
  const result = Promise.resolve(lastByPath.get(path)).then(() => guarded(path, operation));
  const release = (): unknown => lastByPath.get(path) === last && lastByPath.delete(path);
  const last: Promise<unknown> = result.then(release, release);
  lastByPath.set(path, last);
  return result;
}

/** Waits briefly for the writes that run in the background. Call it before the process exits. */
export function flushWrites(): Promise<void> {
  const drain = async (): Promise<void> => {
    while (lastByPath.size > 0) {
      await Promise.all(lastByPath.values());
      // The end of one step may start the next.
      await new Promise(setImmediate);
    }
  };
  return within(systemClock, FLUSH_LIMIT_MS, drain(), () => {});
}

/** Replaces a file. It is flushed before the rename, so that a power cut cannot leave an empty file. */
export function writeAtomically(path: string, content: string, mode: number): Promise<void> {
  const create = async (temporary: string): Promise<void> => {
    const file = await fs.open(temporary, "wx", mode);
    try {
      await file.writeFile(content);
      await file.chmod(mode);
      await file.sync();
    } finally {
      await file.close();
    }
  };
  return inOrder(path, () => replace(path, create));
}

export function removeFile(path: string): Promise<void> {
  return inOrder(path, () => fs.unlink(path)).catch(ignoreMissing);
}

/** Only tidies up, so it never fails. */
export function removeIfEmpty(directory: string): Promise<void> {
  return inOrder(directory, () => fs.rmdir(directory)).catch(() => {});
}

/** For use inside `inOrder`. Has `create` make a file beside `path`, and renames that into place. */
export async function replace(path: string, create: (temporary: string) => Promise<void>): Promise<void> {
  const temporary = join(dirname(path), `.${basename(path)}.new`);
  const removeTemporary = (): Promise<void> => fs.unlink(temporary).catch(ignoreMissing);
  await removeTemporary();
  try {
    await withDirectory(temporary, create);
    await fs.rename(temporary, path);
  } catch (error) {
    await removeTemporary();
    throw error;
  }
}

/** For use inside `inOrder`. Has `create` make a file, and makes its directory if that is missing. */
export async function withDirectory(path: string, create: (path: string) => Promise<void>): Promise<void> {
  try {
    await create(path);
  } catch (error) {
    if (!isMissing(error)) throw error;
    await fs.mkdir(dirname(path), { recursive: true, mode: 0o755 });
    await create(path);
  }
}
