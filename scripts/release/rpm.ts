import { join } from "node:path";
import { $ } from "bun";
import { description } from "../../package.json";
import { runtimeLicences } from "./components.ts";
import { ARCHITECTURES, type Job, PACKAGE_VERSION, type Product } from "./product.ts";
import { putLicences, putPackageTree } from "./tree.ts";

export async function buildRpm(product: Product, { work, out, level, time }: Job): Promise<string> {
  const tree = join(work, "rpm-tree");
  putPackageTree(product, tree, "rpm");
  putLicences(product, join(tree, "usr/share/licenses/devplugd"));

  const architecture = ARCHITECTURES[product.architecture].rpm;
  const name = `devplugd-${PACKAGE_VERSION}-1.${architecture}.rpm`;
  const macros = {
    tree,
    devplugd_version: PACKAGE_VERSION,
    devplugd_summary: description,
    // The list includes Apache-2.0, this project's own licence.
    devplugd_license: runtimeLicences().join(" AND "),
    _topdir: join(work, "rpm"),
    _dbpath: join(work, "rpm-database"),
    _rpmdir: out,
    _rpmfilename: name,
    _binary_payload: level > 0 ? `w${level}.xzdio` : "w0.gzdio",
    use_source_date_epoch_as_buildtime: 1,
    clamp_mtime_to_source_date_epoch: 1,
  };
  const defines = Object.entries(macros).flatMap(([macro, value]) => ["--define", `${macro} ${value}`]);
  await $`rpmbuild -bb --target ${architecture}-linux ${defines} packaging/devplugd.spec`
    .env({ ...process.env, SOURCE_DATE_EPOCH: String(time) })
    .quiet();
  return join(out, name);
}
