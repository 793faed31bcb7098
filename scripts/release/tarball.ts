import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { VERSION } from "../../src/version.ts";
import type { Job, Product } from "./product.ts";
import { copy, putCompletion, putLicences, putManual, putProgram } from "./tree.ts";

export async function buildTarball(product: Product, { work, out, gzipLevel }: Job): Promise<string> {
  const name = `devplugd-${VERSION}-linux-${product.architecture}`;
  const root = join(work, name);
  putProgram(product, join(root, "devplugd"));
  putLicences(product, root);
  putManual(root);
  putCompletion("bash", join(root, "completions/devplugd.bash"));
  putCompletion("zsh", join(root, "completions/_devplugd"));
  putCompletion("fish", join(root, "completions/devplugd.fish"));
  cpSync("systemd", join(root, "systemd"), { recursive: true });
  for (const file of ["Containerfile", "daemonset.yaml"]) copy(`packaging/container/${file}`, join(root, file));

  const tar = join(work, `${name}.tar`);
  await $`tar --create --file ${tar} --sort=name --owner=root:0 --group=root:0 --mode=u=rwX,go=rX -C ${work} ${name}`;
  const file = join(out, `${name}.tar.gz`);
  writeFileSync(file, Bun.gzipSync(readFileSync(tar), { level: gzipLevel }));
  return file;
}
