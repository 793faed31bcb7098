import { readCheckpoint } from "../../kubelet/checkpoint.ts";
import type { Container } from "../../kubelet/container-runtime.ts";
import type { KubeletDirectories } from "../../kubelet/directories.ts";
import { PodResources } from "../../kubelet/pod-resources.ts";
import { driverNameOf, toDnsLabel } from "../../model/names.ts";
import type { RepairRequest } from "../protocol.ts";

/** Throws unless kubelet itself says that the container holds each of the replicas whose nodes it is to get. */
export async function checkHolding(
  { resource, api, nodes }: RepairRequest,
  container: Container,
  kubelet: KubeletDirectories,
): Promise<void> {
  const held =
    api === "dra"
      ? await claimedDevices(resource, container, kubelet)
      : await allocatedIds(resource, container, kubelet);
  const isHeld = (id: string): boolean => held.includes(api === "dra" ? toDnsLabel(id) : id);
  const other = nodes.find(({ replicaId }) => !isHeld(replicaId));
  if (other) throw new Error(`kubelet does not say that the container holds ${other.replicaId} of ${resource}`);
}

async function allocatedIds(
  resource: string,
  { podUid, container }: Container,
  kubelet: KubeletDirectories,
): Promise<string[]> {
  const { entries, error } = await readCheckpoint(kubelet.checkpoint);
  if (error) throw new Error(error);
  return entries.flatMap((one) =>
    one.resource === resource && one.podUid === podUid && one.container === container ? one.ids : [],
  );
}

async function claimedDevices(
  resource: string,
  { namespace, pod, container }: Container,
  kubelet: KubeletDirectories,
): Promise<string[]> {
  const listed = await new PodResources(kubelet).list();
  const own = listed.find((one) => one.namespace === namespace && one.pod === pod && one.container === container);
  return own?.devices.flatMap((device) => (device.resource === driverNameOf(resource) ? device.id : [])) ?? [];
}
