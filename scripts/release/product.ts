import { join } from "node:path";
import { $ } from "bun";
import { engines } from "../../package.json";
import { dependencies as pinned } from "../../packaging/package.json";
import { VERSION } from "../../src/version.ts";
import { compile } from "../compile.ts";
import { bundledPackages } from "./components.ts";
import { thirdPartyNotices } from "./notices.ts";
import { sbomOf } from "./sbom.ts";

/** Keyed by Debian's names. Bun has one x86-64 runtime, which needs SSE4.2 and uses AVX2 only if the CPU has it. */
export const ARCHITECTURES = {
  amd64: {
    rpm: "x86_64",
    target: "bun-linux-x64",
    runtime: "@oven/bun-linux-x64",
    loader: "lib64/ld-linux-x86-64.so.2",
  },
  arm64: {
    rpm: "aarch64",
    target: "bun-linux-arm64",
    runtime: "@oven/bun-linux-aarch64",
    loader: "lib/ld-linux-aarch64.so.1",
  },
} as const;

export type Architecture = keyof typeof ARCHITECTURES;

/** To dpkg and rpm, a tilde sorts a pre-release before its release. */
export const PACKAGE_VERSION: string = VERSION.replace("-", "~");

/** What each format carries, for one architecture. */
export interface Product {
  readonly architecture: Architecture;
  readonly executable: string;
  readonly notices: string;
  readonly sbom: string;
}

export interface Job {
  /** A scratch directory. */
  readonly work: string;
  readonly out: string;
  /** Of compression. */
  readonly level: 0 | 9;
  /** The time of every file, in seconds since 1970. */
  readonly time: number;
}

/** Installs Bun's runtime for each architecture. They have their own lock file, so only a release downloads them. */
export async function installRuntimes(): Promise<void> {
  await $`${process.execPath} install --frozen-lockfile --silent --os=linux --cpu=${"*"}`.cwd("packaging");
}

export async function buildProduct(architecture: Architecture, work: string): Promise<Product> {
  const { target, runtime } = ARCHITECTURES[architecture];
  if (pinned[runtime] !== engines.bun) throw new Error(`packaging/package.json must pin ${runtime} to ${engines.bun}`);
  const executable = join(work, "devplugd");
  const executablePath = `packaging/node_modules/${runtime}/bin/bun`;
  const metafile = await compile("src/main.ts", executable, { target, executablePath });
  const packages = bundledPackages(metafile);
  return {
    architecture,
    executable,
    notices: thirdPartyNotices(packages),
    sbom: await sbomOf(executable, architecture, packages),
  };
}
