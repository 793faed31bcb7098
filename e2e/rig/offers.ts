import { BINARY, type Cluster, type Result } from "./cluster.ts";

export async function setUpOffers(cluster: Cluster): Promise<void> {
  await cluster.run("sh", "-c", `${BINARY} manifests cluster | kubectl apply -f -`);
  await cluster.untilCrdsServed();
}

/** Runs `kubectl apply` on an object. */
export function tryToApply(cluster: Cluster, object: object, ...flags: string[]): Promise<Result> {
  const file = `/run/objects/${crypto.randomUUID()}.json`;
  cluster.write(file, JSON.stringify(object));
  return cluster.attempt("kubectl", "apply", "-f", file, ...flags);
}

export async function apply(cluster: Cluster, object: object): Promise<void> {
  const { status, stderr } = await tryToApply(cluster, object);
  if (status !== 0) throw new Error(stderr);
}

export function offer(name: string, resources: readonly object[], nodeSelector?: object): object {
  return { apiVersion: "devplugd.io/v1", kind: "DeviceOffer", metadata: { name }, spec: { nodeSelector, resources } };
}
