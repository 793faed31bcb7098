import { $ } from "bun";
import { engines } from "../package.json";
import { currentCommit } from "./commit.ts";

/** Compiles one executable. Releases and the benchmark's baseline share these flags, so their figures compare. */
export async function compile(entry: string, outfile: string, moreFlags: readonly string[] = []): Promise<void> {
  if (Bun.version !== engines.bun) {
    throw new Error(`This is Bun ${Bun.version}. Build with: npx -y bun@${engines.bun} run build`);
  }
  const flags = [
    "--minify",
    "--bytecode",
    "--format=esm",
    // Each lazily imported module gets a chunk of its own, which costs nothing until it is used.
    "--splitting",
    // The agent runs as root, so it must not load .env or bunfig.toml from its working directory.
    "--no-compile-autoload-dotenv",
    "--no-compile-autoload-bunfig",
    `--define=BUILD_COMMIT=${JSON.stringify(await currentCommit())}`,
    ...moreFlags,
  ];
  await $`${process.execPath} build --compile ${flags} ${entry} --outfile ${outfile}`.quiet();
}
