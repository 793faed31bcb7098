import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { $ } from "bun";
import { description } from "../../package.json";
import { put } from "../../src/install/changes.ts";
import { type Job, PACKAGE_VERSION, type Product } from "./product.ts";
import { copy, putPackageTree } from "./tree.ts";

export async function buildDeb(product: Product, { work, out, level, time }: Job): Promise<string> {
  const root = join(work, "deb");
  putPackageTree(product, root, "deb");
  // The one file below doc/ that slim systems keep.
  put(join(root, "usr/share/doc/devplugd/copyright"), `${readFileSync("LICENSE", "utf8")}\n${product.notices}`);
  put(join(root, "usr/share/doc/devplugd/sbom.cdx.json"), product.sbom);

  const files = [...new Bun.Glob("**").scanSync({ cwd: root, dot: true })].sort();
  const kibibytes = files.reduce((sum, file) => sum + Math.ceil(statSync(join(root, file)).size / 1024), 0);
  put(join(root, "DEBIAN/md5sums"), await $`md5sum ${files}`.cwd(root).text());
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
  const compression = level > 0 ? ["-Zxz", `-z${level}`] : ["-Znone"];
  // The output of xz depends on whether it may use threads, so that is not left to the number of cores.
  const env = { ...process.env, SOURCE_DATE_EPOCH: String(time), DPKG_DEB_THREADS_MAX: "1" };
  await $`dpkg-deb --root-owner-group ${compression} --build ${root} ${file}`.env(env).quiet();
  return file;
}
