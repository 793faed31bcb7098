import { readlinkSync, type Stats } from "node:fs";
import { isAbsolute, join } from "node:path";
import { lstat } from "./files.ts";

const MAX_LINK_DEPTH = 40;

/** Like realpath, but reports each directory entry before it looks at it. Returns undefined for a missing path. */
export function createResolver(
  onStep: (directory: string, name: string) => void,
): (path: string) => string | undefined {
  const resolved = new Map<string, string | undefined>();

  function step(directory: string, name: string, depth: number): string | undefined {
    const entry = join(directory, name);
    if (name === "" || name === "." || name === "..") return entry;
    if (resolved.has(entry)) return resolved.get(entry);
    onStep(directory, name);
    const stats = tryLstat(entry);
    let real = stats && entry;
    if (stats?.isSymbolicLink()) {
      const target = depth < MAX_LINK_DEPTH ? tryReadlink(entry) : undefined;
      real = target && walk(directory, target, depth + 1);
    }
    resolved.set(entry, real);
    return real;
  }

  function walk(from: string, path: string, depth: number): string | undefined {
    let current: string | undefined = isAbsolute(path) ? "/" : from;
    for (const name of path.split("/")) current = current && step(current, name, depth);
    return current;
  }

  return (path) => walk(isAbsolute(path) ? "/" : process.cwd(), path, 0);
}

// These two ignore errors. The caller's own read hits the same error and reports it, and the poll retries the watch.

export function tryLstat(path: string): Stats | undefined {
  try {
    return lstat(path);
  } catch {
    return undefined;
  }
}

export function tryReadlink(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch {
    return undefined;
  }
}
