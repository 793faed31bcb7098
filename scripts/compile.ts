import { $ } from "bun";
import { engines } from "../package.json";

/** Compiles one executable. The benchmark's baseline is built the same way, so that the two compare. */
export async function compile(entry: string, outfile: string): Promise<void> {
  if (Bun.version !== engines.bun) {
    throw new Error(`This is Bun ${Bun.version}. Build with: npx -y bun@${engines.bun} run build`);
  }
  const flags = [
    "--minify",
    "--bytecode",
    "--format=esm",
    // Each lazily imported module gets a chunk of its own, which costs nothing until it is used.
    "--splitting",
    // The agent runs as root, and must not be steered by files in whatever directory it starts in.
    "--no-compile-autoload-dotenv",
    "--no-compile-autoload-bunfig",
  ];
  await $`${process.execPath} build --compile ${flags} ${entry} --outfile ${outfile}`.quiet();
}
