import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";

export const CHECKOUT: string = join(import.meta.dir, "../../..");
export const RELEASES_DIRECTORY: string = join(import.meta.dir, "releases");

/** Git otherwise refuses to read a checkout that is another user's. */
const GIT = ["git", "-c", "safe.directory=*", "-C", CHECKOUT];

export interface Release {
  readonly version: string;
  readonly commit: string;
  readonly folder: string;
}

export function releases(): Release[] {
  return readdirSync(RELEASES_DIRECTORY)
    .sort(Bun.semver.order)
    .map((name) => join(RELEASES_DIRECTORY, name))
    .map((folder) => ({ ...JSON.parse(readFileSync(join(folder, "release.json"), "utf8")), folder }));
}

/** Unpacks a commit into `directory` and compiles it there with its own build script. Gives its full hash. */
export async function buildCommit(commit: string, directory: string): Promise<string> {
  const found = await $`${GIT} rev-parse --verify --quiet --end-of-options ${`${commit}^{commit}`}`.nothrow().quiet();
  if (found.exitCode !== 0) {
    throw new Error(`this clone has no commit ${commit}; if it is a shallow one, run: git fetch --unshallow`);
  }
  const hash = found.text().trim();
  mkdirSync(directory, { recursive: true });
  await $`${GIT} archive ${hash} | tar -x --no-same-owner -C ${directory}`;
  const { engines } = await Bun.file(join(directory, "package.json")).json();
  const bun = engines.bun === Bun.version ? [process.execPath] : ["npx", "-y", `bun@${engines.bun}`];
  const built = await $`${bun} run build`.cwd(directory).nothrow().quiet();
  if (built.exitCode !== 0) throw new Error(`cannot build ${commit}:\n${built.stderr}`);
  return hash;
}
