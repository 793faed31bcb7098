import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { description } from "../../package.json";
import { akriManifests } from "../../src/akri/manifests.ts";
import { toYaml } from "../../src/cli/manifests.ts";
import { clusterManifests } from "../../src/cluster/manifests.ts";
import { draManifests } from "../../src/dra/manifests.ts";
import { put } from "../../src/install/changes.ts";
import { VERSION } from "../../src/version.ts";
import type { Job } from "./product.ts";
import { copy, tarOf } from "./tree.ts";

/** The templates put the release's namespace in its place. */
const NAMESPACE = "RELEASE_NAMESPACE";

/** The Helm chart: packaging/chart, with the objects that `devplugd manifests` prints. */
export async function buildChart({ work, out, time }: Omit<Job, "level">): Promise<string> {
  const root = join(work, "devplugd");
  cpSync("packaging/chart", root, { recursive: true });
  const chart = {
    apiVersion: "v2",
    name: "devplugd",
    description,
    version: VERSION,
    appVersion: VERSION,
    kubeVersion: ">=1.26.0-0",
  };
  put(join(root, "Chart.yaml"), toYaml([chart]));
  copy("LICENSE", join(root, "LICENSE"));
  copy("docs/alerts.yaml", join(root, "files/alerts.yaml"));
  const sets = { cluster: clusterManifests(), akri: akriManifests(NAMESPACE), dra: draManifests(NAMESPACE, []) };
  for (const [name, objects] of Object.entries(sets))
    put(join(root, `files/${name}.yaml`), toYaml(objects.map(keptIfDefinition)));

  const file = join(out, `devplugd-${VERSION}.tgz`);
  writeFileSync(file, Bun.gzipSync(await tarOf(work, time, "devplugd")));
  return file;
}

/** Deleting a CRD deletes all objects of its kind, and those are the user's. */
function keptIfDefinition(object: object): object {
  const { kind, metadata } = object as { kind: string; metadata: object };
  if (kind !== "CustomResourceDefinition") return object;
  return { ...object, metadata: { ...metadata, annotations: { "helm.sh/resource-policy": "keep" } } };
}
