// File access that cannot block the agent. Each function rejects with a NoAnswerError if its path hangs, and gives
// undefined, or an empty list, for a path that does not exist.

import type { Dirent, Stats } from "node:fs";
import * as fs from "node:fs/promises";
import { CallGate, NoAnswerError } from "./call-gate.ts";
import { type Cancel, systemClock } from "./clock.ts";
import { errorCode, isMissing } from "./errors.ts";

const gate = new CallGate(systemClock);

/**
 * Runs any asynchronous operation on `path`. After a NoAnswerError the operation may still finish, and until it does,
 * calls on or below `path` fail. It must use node:fs/promises itself: a nested call would wait for the outer one.
 */
export function guarded<T>(path: string, operation: () => Promise<T>): Promise<T> {
  return gate.run(path, operation);
}

/** Calls `listener` whenever a path that did not answer has answered, so that failed work can be retried at once. */
export function onRecovery(listener: () => void): Cancel {
  return gate.onRecovery(listener);
}

export function stat(path: string): Promise<Stats | undefined> {
  return guarded(path, () => fs.stat(path)).catch(ignoreMissing);
}

export function lstat(path: string): Promise<Stats | undefined> {
  return guarded(path, () => fs.lstat(path)).catch(ignoreMissing);
}

/** Also undefined if the path is not a link. */
export function readlink(path: string): Promise<string | undefined> {
  return guarded(path, () => fs.readlink(path)).catch((error) =>
    errorCode(error) === "EINVAL" ? undefined : ignoreMissing(error),
  );
}

export function realpath(path: string): Promise<string | undefined> {
  return guarded(path, () => fs.realpath(path)).catch(ignoreMissing);
}

export async function listDirectory(path: string): Promise<string[]> {
  return (await guarded(path, () => fs.readdir(path)).catch(ignoreMissing)) ?? [];
}

/** Like `listDirectory`, with each entry's type. */
export async function listEntries(path: string): Promise<Dirent[]> {
  return (await guarded(path, () => fs.readdir(path, { withFileTypes: true })).catch(ignoreMissing)) ?? [];
}

export function readText(path: string): Promise<string | undefined> {
  return guarded(path, () => fs.readFile(path, "utf8")).catch(ignoreMissing);
}

/** The first of the paths that exists. */
export async function firstExisting(paths: readonly string[]): Promise<string | undefined> {
  for (const path of paths) if (await stat(path)) return path;
  return undefined;
}

/**
 * Opens and closes the path, and rejects only if that hangs. Call it just before a synchronous use that has no
 * asynchronous form, such as watching a directory or starting a program. A `stat` may be answered from a cache.
 */
export function ensureAnswers(path: string): Promise<void> {
  return guarded(path, async () => (await fs.open(path, fs.constants.O_NONBLOCK)).close()).catch(ignoreUnlessHung);
}

/** For `catch`: turns any error but a NoAnswerError into undefined. */
export function ignoreUnlessHung(error: unknown): undefined {
  if (error instanceof NoAnswerError) throw error;
  return undefined;
}

/** For `catch`: turns the error of a missing path into undefined. */
export function ignoreMissing(error: unknown): undefined {
  if (isMissing(error)) return undefined;
  throw error;
}
