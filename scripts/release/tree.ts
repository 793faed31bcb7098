import { linkSync, mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { $ } from "bun";
import { completionScript, type Shell } from "../../src/cli/completions.ts";
import { createProgram } from "../../src/cli/program.ts";
import { link, put } from "../../src/install/changes.ts";
import { putUnits } from "../../src/install/files.ts";
import { PACKAGE_MARK, PACKAGE_PREFIX, pathsUnder } from "../../src/install/layout.ts";
import { PROGRAM_NAMES } from "../../src/vendors/names.ts";
import type { Product } from "./product.ts";

// The files that go into the tarball and the packages.

export function putProgram({ executable }: Product, path: string): void {
  mkdirSync(dirname(path), { recursive: true });
  linkSync(executable, path);
}

/** For an image. NVIDIA's config-manager signals only a process that was started by the vendor's bare name. */
export function putProgramLinks(directory: string): void {
  for (const name of PROGRAM_NAMES) link(join(directory, name), "/usr/bin/devplugd");
}

export function putLicences({ notices, sbom }: Product, directory: string): void {
  copy("LICENSE", join(directory, "LICENSE"));
  put(join(directory, "THIRD-PARTY-NOTICES"), notices);
  put(join(directory, "sbom.cdx.json"), sbom);
}

export function putManual(directory: string): void {
  for (const file of ["README.md", ...new Bun.Glob("docs/**").scanSync()]) copy(file, join(directory, file));
}

export function putCompletion(shell: Shell, path: string): void {
  put(
    path,
    completionScript(
      createProgram(() => {}),
      shell,
    ),
  );
}

export function copy(source: string, path: string, mode?: number): void {
  put(path, readFileSync(source), mode);
}

/** An archive of entries of a directory, all of them root's and of one time. */
export async function tarOf(directory: string, time: number, ...entries: string[]): Promise<Uint8Array<ArrayBuffer>> {
  const flags = [
    "--format=gnu",
    "--sort=name",
    `--mtime=@${time}`,
    "--owner=root:0",
    "--group=root:0",
    "--mode=u=rwX,go=rX",
  ];
  return new Uint8Array(await $`tar --create ${flags} -C ${directory} ${entries}`.arrayBuffer());
}

/** Writes both packages' files. The config is left out, since dpkg would prompt about it and rpm would rename it. */
export function putPackageTree(product: Product, root: string, format: "deb" | "rpm"): void {
  const share = join(root, PACKAGE_PREFIX, "share");
  putProgram(product, join(root, pathsUnder(PACKAGE_PREFIX).executable));
  putUnits({ root, prefix: PACKAGE_PREFIX });
  put(join(root, PACKAGE_MARK), `${format}\n`);
  putManual(join(share, "doc/devplugd"));
  putCompletion("bash", join(share, "bash-completion/completions/devplugd"));
  putCompletion("zsh", join(share, "zsh", format === "deb" ? "vendor-completions" : "site-functions", "_devplugd"));
  putCompletion("fish", join(share, "fish/vendor_completions.d/devplugd.fish"));
}
