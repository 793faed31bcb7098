import { join } from "node:path";
import type { Notice } from "../runtime/file-watcher.ts";
import { listDirectory } from "../runtime/files.ts";

export function isGlob(pattern: string): boolean {
  return /[*?[{\\]/.test(pattern);
}

/**
 * Expands a pattern to paths, without resolving symlinks. Every directory that it reads is given to `notice`, so a new
 * match at any level causes a scan. A literal segment is kept whether or not it exists.
 */
export function expandGlob(pattern: string, notice: Notice, compile = compileSegment): string[] {
  let paths = ["/"];
  for (const segment of pattern.split("/").filter(Boolean)) {
    if (!isGlob(segment)) {
      paths = paths.map((directory) => join(directory, segment));
      continue;
    }
    const matches = compile(segment);
    paths = paths.flatMap((directory) => {
      notice.entries(directory, matches);
      return listDirectory(directory)
        .filter(matches)
        .sort()
        .map((name) => join(directory, name));
    });
  }
  return paths;
}

/** Matches as a shell does: a wildcard does not match a leading dot. */
function compileSegment(segment: string): (name: string) => boolean {
  const glob = new Bun.Glob(segment.replace(/^!/, "\\!"));
  return (name) => (!name.startsWith(".") || segment.startsWith(".")) && glob.match(name);
}
