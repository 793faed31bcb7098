import type { Stats } from "node:fs";
import { isAbsolute, join } from "node:path";
import { lstat, readlink } from "./async-files.ts";

const MAX_LINK_DEPTH = 40;

/** A path without links, and what was there. */
export interface Resolved {
  readonly path: string;
  readonly stats: Stats;
}

interface Entry extends Resolved {
  /** Set for a link. */
  readonly target?: string;
}

/**
 * Like realpath, but waits for `onStep` before it looks at each directory entry. It gives undefined for a path that is
 * missing, unreadable or hung: the caller's own read meets the same error, and reports it.
 */
export function createResolver(
  onStep: (directory: Resolved, name: string) => Promise<void>,
): (path: string) => Promise<Resolved | undefined> {
  // Links are not followed in here, or two that lead to each other would wait for each other.
  const entries = new Map<string, Promise<Entry | undefined>>();

  function entryAt(path: string, before?: () => Promise<void>): Promise<Entry | undefined> {
    const entry = entries.get(path) ?? readEntry(path, before).catch(() => undefined);
    entries.set(path, entry);
    return entry;
  }

  async function walk(from: Resolved | undefined, path: string, depth: number): Promise<Resolved | undefined> {
    let current = isAbsolute(path) ? await entryAt("/") : from;
    for (const name of path.split("/")) {
      const directory: Resolved | undefined = current;
      if (!directory || depth > MAX_LINK_DEPTH) return undefined;
      if (name === "" || name === ".") continue;
      const entry = await entryAt(join(directory.path, name), () => onStep(directory, name));
      current = entry?.target ? await walk(directory, entry.target, depth + 1) : entry;
    }
    return current;
  }

  return (path) => walk(undefined, isAbsolute(path) ? path : `${process.cwd()}/${path}`, 0);
}

async function readEntry(path: string, before?: () => Promise<void>): Promise<Entry | undefined> {
  await before?.();
  const stats = await lstat(path);
  if (!stats?.isSymbolicLink()) return stats && { path, stats };
  const target = await readlink(path);
  return target ? { path, stats, target } : undefined;
}
