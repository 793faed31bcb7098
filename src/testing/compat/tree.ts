import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { linkTarget } from "../link-target.ts";

/** A directory as JSON, by relative path. Git could keep neither its modes, its empty directories nor its links. */
export type Tree = Record<string, { text: string; mode: string } | { link: string } | { directory: true }>;

/** Sockets are left out, as a reboot would leave them. */
export function readTree(directory: string, below = ""): Tree {
  const names = existsSync(join(directory, below)) ? readdirSync(join(directory, below)).sort() : [];
  const entries = names.map((name): Tree => {
    const [key, path] = [join(below, name), join(directory, below, name)];
    const stats = lstatSync(path);
    if (stats.isSymbolicLink()) return { [key]: { link: linkTarget(path) } };
    if (stats.isFile()) return { [key]: { text: readFileSync(path, "utf8"), mode: (stats.mode & 0o777).toString(8) } };
    if (!stats.isDirectory()) return {};
    return readdirSync(path).length === 0 ? { [key]: { directory: true } } : readTree(directory, key);
  });
  return Object.assign({}, ...entries);
}

export function writeTree(directory: string, tree: Tree): void {
  for (const [key, entry] of Object.entries(tree)) {
    const path = join(directory, key);
    mkdirSync("directory" in entry ? path : dirname(path), { recursive: true });
    if ("link" in entry) symlinkSync(entry.link, path);
    if ("text" in entry) {
      writeFileSync(path, entry.text);
      chmodSync(path, entry.mode);
    }
  }
}
