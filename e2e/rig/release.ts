import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { VERSION } from "../../src/version.ts";

export const CHECKOUT = join(import.meta.dir, "../..");
export const OWN_ARCHITECTURE = process.arch === "arm64" ? "arm64" : "amd64";

/** The checkout may be another user's, which git otherwise refuses to read. */
export const GIT = ["git", "-c", "safe.directory=*"];

/** What the tests of the packages need beyond the cluster, each with its Debian package. */
const TOOLS = {
  rpmbuild: "rpm",
  cc: "gcc libc6-dev",
  buildah: "buildah",
  zsh: "zsh",
  fish: "fish",
  "qemu-x86_64": "qemu-user",
  "/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1": "libc6-arm64-cross",
};

export async function installTools(): Promise<void> {
  const missing = Object.entries(TOOLS).flatMap(([program, name]) => (Bun.which(program) ? [] : name.split(" ")));
  if (missing.length === 0) return;
  await $`apt-get update -qq`.quiet();
  // What these recommend would register emulators with the machine's kernel.
  await $`DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ${missing}`.quiet();
}

/** An uncompressed release, in a directory that has the same path inside the rig. */
export class Release {
  private constructor(readonly directory: string) {}

  static async build(...flags: string[]): Promise<Release> {
    await installTools();
    const release = new Release(mkdtempSync("/tmp/devplugd-packages-"));
    const built = await $`${process.execPath} run release --no-compress --out ${release.directory} ${flags}`
      .cwd(CHECKOUT)
      .nothrow()
      .quiet();
    if (built.exitCode === 0) return release;
    release.remove();
    throw new Error(`the release failed:\n${built.stderr}`);
  }

  path(name: string): string {
    return join(this.directory, name);
  }

  deb(architecture = OWN_ARCHITECTURE): string {
    return this.path(`devplugd_${VERSION}_${architecture}.deb`);
  }

  rpm(architecture = OWN_ARCHITECTURE): string {
    return this.path(`devplugd-${VERSION}-1.${architecture === "amd64" ? "x86_64" : "aarch64"}.rpm`);
  }

  image(architecture = OWN_ARCHITECTURE): string {
    return this.path(`devplugd-${VERSION}-image-${architecture}.tar`);
  }

  get chart(): string {
    return this.path(`devplugd-${VERSION}.tgz`);
  }

  /** Gives the directory that the tarball holds. */
  async unpack(architecture = OWN_ARCHITECTURE): Promise<string> {
    const name = this.path(`devplugd-${VERSION}-linux-${architecture}`);
    await $`tar -xf ${name}.tar.gz -C ${this.directory}`;
    return name;
  }

  /** Gives a clone of the checkout's HEAD that is this user's. */
  async clone(name: string): Promise<string> {
    const server = `git -c 'safe.directory=*' upload-pack`;
    await $`git clone --depth 1 --upload-pack ${server} file://${CHECKOUT} ${this.path(name)}`.quiet();
    return this.path(name);
  }

  remove(): void {
    rmSync(this.directory, { recursive: true, force: true });
  }
}

/** Copies into a root file system the libraries that a program needs, and the loader. */
export async function copyLibraries(program: string, root: string): Promise<void> {
  for (const [path] of (await $`ldd ${program}`.text()).matchAll(/\/\S+/g)) {
    cpSync(path, join(root, path), { dereference: true });
  }
}
