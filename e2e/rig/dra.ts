import type { ResourceSlice } from "../../src/dra/objects.ts";
import { driverNameOf } from "../../src/model/names.ts";
import { BINARY, type Cluster } from "./cluster.ts";

/** Applies the DeviceClasses of these resources. The agent needs no more, since it acts as kubelet. */
export async function setUpDra(cluster: Cluster, names: readonly string[]): Promise<void> {
  const flags = names.map((name) => `--resource ${name}`).join(" ");
  await cluster.run("sh", "-c", `${BINARY} manifests dra ${flags} | kubectl apply -f -`);
}

export async function hasDra(cluster: Cluster): Promise<boolean> {
  return (await cluster.run("kubectl", "api-versions")).split("\n").includes("resource.k8s.io/v1");
}

export async function slicesOf(cluster: Cluster, resource: string): Promise<ResourceSlice[]> {
  const path = `/apis/resource.k8s.io/v1/resourceslices?fieldSelector=spec.driver=${driverNameOf(resource)}`;
  return JSON.parse(await cluster.run("kubectl", "get", "--raw", path)).items;
}

/** The `id` attribute of each device that the scheduler may allocate. Throws while the pool is not whole. */
export async function publishedIds(cluster: Cluster, resource: string): Promise<string[]> {
  const slices = (await slicesOf(cluster, resource)).map(({ spec }) => spec);
  const whole = { ...slices[0]?.pool, resourceSliceCount: slices.length };
  if (!slices.every(({ pool }) => Bun.deepEquals(pool, whole))) throw new Error(`the pool of ${resource} is not whole`);
  return slices
    .flatMap(({ devices = [] }) => devices.flatMap(({ attributes }) => Object.values(attributes?.id ?? {}).map(String)))
    .sort();
}

/** With `expression`, a selector in CEL, in which `own` stands for the driver's attributes. */
export async function createClaim(
  cluster: Cluster,
  name: string,
  resource: string,
  expression?: string,
): Promise<void> {
  const driver = driverNameOf(resource);
  const selectors = expression && [
    { cel: { expression: expression.replaceAll("own.", `device.attributes["${driver}"].`) } },
  ];
  const spec = { devices: { requests: [{ name: "main", exactly: { deviceClassName: driver, selectors } }] } };
  cluster.write(
    "/run/claim.json",
    JSON.stringify({ apiVersion: "resource.k8s.io/v1", kind: "ResourceClaim", metadata: { name }, spec }),
  );
  await cluster.run("kubectl", "create", "-f", "/run/claim.json");
}
