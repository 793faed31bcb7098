import { readFileSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { description } from "../../package.json";
import { put } from "../../src/install/changes.ts";
import { type Job, PACKAGE_VERSION, type Product } from "./product.ts";
import { copy, putPackageTree } from "./tree.ts";

export async function buildDeb(product: Product, { work, out, gzipLevel }: Job): Promise<string> {
  const root = join(work, "deb");
  putPackageTree(product, root, "deb");
  // The one file below doc/ that slim systems keep.
  put(join(root, "usr/share/doc/devplugd/copyright"), `${readFileSync("LICENSE", "utf8")}\n${product.notices}`);

  const md5sums = await $`find usr -type f -exec md5sum {} +`.cwd(root).text();
  const kibibytes = Number.parseInt(await $`du -sk --apparent-size ${root}`.text(), 10);
  put(join(root, "DEBIAN/md5sums"), md5sums);
  put(
    join(root, "DEBIAN/control"),
    `Package: devplugd
Version: ${PACKAGE_VERSION}
Architecture: ${product.architecture}
Maintainer: The devplugd project
Installed-Size: ${kibibytes}
Depends: libc6 (>= 2.17), systemd
Section: admin
Priority: optional
Description: ${description}
 One agent, run by systemd, that offers device nodes, USB and udev devices,
 NVIDIA GPUs and isolated CPUs through kubelet's device plugin API or DRA.
`,
  );
  for (const script of ["preinst", "postinst", "prerm", "postrm"]) {
    copy(`packaging/deb/${script}`, join(root, "DEBIAN", script), 0o755);
  }

  const file = join(out, `devplugd_${PACKAGE_VERSION}_${product.architecture}.deb`);
  await $`dpkg-deb --root-owner-group -Zgzip -z${gzipLevel} --build ${root} ${file}`.quiet();
  return file;
}
