import { existsSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { readText } from "../src/runtime/files.ts";

/** `git archive` puts the commit and its time here, as .gitattributes asks. */
const ARCHIVED = "$Format:%H$";
const ARCHIVED_AT = "$Format:%ct$";
const ROOT = join(import.meta.dir, "..");
const DIGITS = 12;

/** The commit that this tree holds, with `-dirty` if it has been edited since. */
export async function currentCommit(): Promise<string> {
  const described = await git("describe", "--always", "--dirty", "--exclude=*", `--abbrev=${DIGITS}`);
  // `bun add` of a git URL leaves this file.
  const recorded = readText(join(ROOT, ".bun-tag")) ?? ARCHIVED;
  return described ?? (/^[0-9a-f]+$/.test(recorded) ? recorded.slice(0, DIGITS) : "unknown");
}

/** In seconds since 1970. A release gives every file this time, so that it can be built again to the same bytes. */
export async function commitTime(): Promise<number> {
  return Number(process.env.SOURCE_DATE_EPOCH || (await git("log", "-1", "--format=%ct")) || ARCHIVED_AT) || 0;
}

async function git(...args: string[]): Promise<string | undefined> {
  // Without this check, git would answer for any repository that the tree happens to lie in.
  if (!existsSync(join(ROOT, ".git"))) return undefined;
  // Git refuses a clone that another user owns. Trusting it is safe, since this script comes from that clone.
  const result = await $`git -c safe.directory=${ROOT} ${args}`.cwd(ROOT).nothrow().quiet();
  return result.exitCode === 0 ? result.text().trim() : undefined;
}
