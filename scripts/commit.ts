import { existsSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { readText } from "../src/runtime/files.ts";

/** `git archive` puts the commit here, as .gitattributes asks. */
const ARCHIVED = "$Format:%H$";
const DIGITS = 12;

/** The commit that this tree holds, with `-dirty` if it has been edited since. */
export async function currentCommit(): Promise<string> {
  const root = join(import.meta.dir, "..");
  // Without this check, git would answer for any repository that the tree happens to lie in.
  if (existsSync(join(root, ".git"))) {
    // Git refuses a clone that another user owns. Trusting it is safe, since this script comes from that clone.
    const git = ["git", "-c", `safe.directory=${root}`];
    const described = await $`${git} describe --always --dirty --exclude=${"*"} --abbrev=${DIGITS}`
      .cwd(root)
      .nothrow()
      .quiet();
    if (described.exitCode === 0) return described.text().trim();
  }
  // `bun add` of a git URL leaves this file.
  const recorded = readText(join(root, ".bun-tag")) ?? ARCHIVED;
  return /^[0-9a-f]+$/.test(recorded) ? recorded.slice(0, DIGITS) : "unknown";
}
