import type { ListedContainer, PodName } from "../kubelet/pod-resources.ts";
import { driverNameOf, toDnsLabel } from "../model/names.ts";
import { type Allocation, allocationOf } from "./allocation.ts";

/**
 * Joins the allocations from the files with kubelet's pod list, which adds the holders' names and any device plugin
 * allocation that the checkpoint lacks. The checkpoint has only pod UIDs and the list only names, so `podNames`, by
 * UID, links the two where it can. `list` is undefined until kubelet has answered once.
 */
export function joinPodList(
  fromFiles: readonly Allocation[],
  list: readonly ListedContainer[] | undefined,
  podNames: ReadonlyMap<string, PodName>,
): Allocation[] {
  const listed = (list ?? []).flatMap(({ devices, ...holder }) => devices.map((device) => ({ ...holder, ...device })));
  const byDevice = Map.groupBy(listed, ({ resource, id }) => `${resource} ${id}`);
  const unmatched = new Set(listed.filter(({ claim }) => claim === undefined));

  const joined = fromFiles.flatMap((allocation): Allocation | Allocation[] => {
    const { resource, replicaId, claim, namespace, container, podUid = "" } = allocation;
    if (claim !== undefined) {
      // The list names a claim's devices by DRA driver and device name.
      const users = byDevice
        .get(`${driverNameOf(resource)} ${toDnsLabel(replicaId)}`)
        ?.filter((one) => one.claim === claim && one.namespace === namespace);
      if (!users?.length) return allocation;
      return users.map(({ pod, container }) => ({ ...allocation, pod, container, inPodList: true }));
    }

    const name = podNames.get(podUid);
    const isSamePod = (one: PodName): boolean => !name || (one.namespace === name.namespace && one.pod === name.pod);
    const match = byDevice
      .get(`${resource} ${replicaId}`)
      ?.find((one) => isSamePod(one) && one.container === (container ?? one.container));
    if (match) {
      unmatched.delete(match);
      return { ...allocation, namespace: match.namespace, pod: match.pod, container: match.container, inPodList: true };
    }
    const siblings = name && list?.filter(isSamePod);
    const isInitContainer = !!siblings?.length && siblings.every((one) => one.container !== container);
    return { ...allocation, ...name, mayHaveEnded: siblings !== undefined && !isInitContainer };
  });

  const onlyListed = Array.from(unmatched, ({ resource, id, ...holder }) => ({
    ...allocationOf(resource, "device-plugin", id),
    ...holder,
    inPodList: true,
  }));
  return [...joined, ...onlyListed];
}
