import type { Allocation } from "../allocations/allocation.ts";
import { replyOf } from "../kubelet/checkpoint.ts";
import type { ContainerRuntime } from "../kubelet/container-runtime.ts";
import type { ContainerTrouble } from "../model/replug.ts";
import { presentDeviceBehind, type Resource } from "../model/resource.ts";
import { stat } from "../runtime/async-files.ts";
import { some } from "../runtime/text.ts";

/** Finds the containers that kubelet cannot start, since a node of their stored reply, or their CDI spec, is gone. */
export async function findStuck(
  allocations: readonly Allocation[],
  resource: Resource | undefined,
  runtime: ContainerRuntime,
): Promise<ContainerTrouble[]> {
  // Kubelet's pod list leaves out the containers that have run to their end.
  const listed = allocations.filter(({ inPodList }) => inPodList);
  const containers = Map.groupBy(listed, ({ namespace, pod, container }) => `${namespace} ${pod} ${container}`);
  const stuck = containers.values().map(async (own): Promise<ContainerTrouble[]> => {
    const { resource: name, namespace = "", pod = "", container = "" } = own[0] as Allocation;
    const gone = [...new Set((await Promise.all(own.map((one) => whatIsGone(one, resource)))).flat())];
    if (gone.length === 0 || (await runtime.findRunning({ namespace, pod, container }).catch(() => true))) return [];
    return [
      { resource: name, namespace, pod, container, state: "stuck", reason: `cannot start without ${some(gone)}` },
    ];
  });
  return (await Promise.all(stuck)).flat();
}

async function whatIsGone(allocation: Allocation, resource: Resource | undefined): Promise<string[]> {
  const { devices, cdiDevices } = replyOf(allocation);
  const isAway = !resource || !presentDeviceBehind(resource, allocation.replicaId);
  if (isAway && (allocation.api === "dra" || cdiDevices.length > 0)) return [allocation.deviceId];
  const stats = await Promise.all(devices.map(({ hostPath }) => stat(hostPath).catch(() => true)));
  return devices.flatMap(({ containerPath }, index) => (stats[index] ? [] : containerPath));
}
