import type { BuildMetafile, BunPlugin, CompileBuildOptions } from "bun";
import { engines } from "../package.json";
import { currentCommit } from "./commit.ts";

export const BYTECODE_ORDER = "scripts/bytecode.order";

/**
 * Connect imports Node's modules for HTTP/1.1 and compression, of which it only calls functions, and never for this
 * agent. This loads them at the first call instead, to save resident memory. `onResolve` does not see Node's modules.
 */
const deferUnusedModules: BunPlugin = {
  name: "defer unused modules",
  setup(build) {
    const deferred =
      'const $1 = new Proxy({}, { get: (_, name) => (...args) => process.getBuiltinModule("$1")[name](...args) });';
    build.onLoad({ filter: /@connectrpc\/connect-node\/.*\.js$/ }, async ({ path }) => ({
      loader: "js",
      contents: (await Bun.file(path).text()).replace(/^import \* as (https?|zlib) from "node:\1";$/gm, deferred),
    }));
  },
};

/** Compiles one executable. Releases and the benchmark's baseline share these settings, so their figures compare. */
export async function compile(
  entry: string,
  outfile: string,
  platform: Pick<CompileBuildOptions, "target" | "executablePath"> = {},
): Promise<BuildMetafile> {
  if (Bun.version !== engines.bun) {
    throw new Error(`This is Bun ${Bun.version}. Build with: npx -y bun@${engines.bun} run build`);
  }
  const { metafile } = await Bun.build({
    entrypoints: [entry],
    // The agent runs as root, so it must not load .env or bunfig.toml from its working directory.
    compile: { ...platform, outfile, autoloadDotenv: false, autoloadBunfig: false, bytecodeOrder: BYTECODE_ORDER },
    minify: true,
    bytecode: true,
    format: "esm",
    // Each lazily imported module gets a chunk of its own, which costs nothing until it is used.
    splitting: true,
    // Bun would compile in the builder's own path as `__dirname`, which grpc-js has in code that is never called here.
    define: { BUILD_COMMIT: JSON.stringify(await currentCommit()), __dirname: "import.meta.dirname" },
    plugins: [deferUnusedModules],
    metafile: true,
  });
  if (!metafile) throw new Error("Bun gave no metafile");
  return metafile;
}
