import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { VERSION } from "../../src/version.ts";
import type { Job, Product } from "./product.ts";
import { copy, putCompletion, putLicences, putManual, putProgram, putProgramLinks, tarOf } from "./tree.ts";

export async function buildTarball(product: Product, { work, out, level, time }: Job): Promise<string> {
  const name = `devplugd-${VERSION}-linux-${product.architecture}`;
  const root = join(work, name);
  putProgram(product, join(root, "devplugd"));
  putProgramLinks(join(root, "links"));
  putLicences(product, root);
  putManual(root);
  putCompletion("bash", join(root, "completions/devplugd.bash"));
  putCompletion("zsh", join(root, "completions/_devplugd"));
  putCompletion("fish", join(root, "completions/devplugd.fish"));
  cpSync("systemd", join(root, "systemd"), { recursive: true });
  for (const file of ["Containerfile", "daemonset.yaml"]) copy(`packaging/container/${file}`, join(root, file));

  const file = join(out, `${name}.tar.gz`);
  writeFileSync(file, Bun.gzipSync(await tarOf(work, time, name), { level }));
  return file;
}
