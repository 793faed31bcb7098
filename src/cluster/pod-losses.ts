import type { Allocation } from "../allocations/allocation.ts";
import { deviceIdOf } from "../model/names.ts";
import { deviceBehind } from "../model/resource.ts";
import { isWorking, type LocalNode } from "./local-node.ts";

/** A pod's share of one resource. */
export interface Holding {
  readonly namespace: string;
  readonly name: string;
  /** Kubelet's pod list, which alone names the pods of a claim, has none. */
  readonly uid?: string;
  readonly resource: string;
  /** Says which device the pod is without. Absent if it has them all. */
  readonly loss?: string;
}

/** The holdings of this agent's resources, by a key that differs for a new pod of the same name. */
export function holdingsOn(node: LocalNode): Map<string, Holding> {
  const holdings = new Map<string, Holding>();
  for (const allocation of node.tracker.all()) {
    const { resource, namespace, pod: name, podUid: uid, claimUid, mayHaveEnded } = allocation;
    const isOurs = node.state.get(resource)?.wanted || node.holders()?.grantOf(allocation);
    if (!namespace || !name || mayHaveEnded || !isOurs) continue;
    const key = [resource, namespace, name, claimUid ?? uid].join(" ");
    holdings.set(key, { namespace, name, uid, resource, loss: holdings.get(key)?.loss ?? lossOf(allocation, node) });
  }
  return holdings;
}

/** The nodes that a container has count before kubelet's list, since hardware may return under another ID. */
function lossOf(allocation: Allocation, { state, holders }: LocalNode): string | undefined {
  const { resource, replicaId, deviceId } = allocation;
  const { source, wanted } = state.get(resource) ?? {};
  const grant = holders()?.grantOf(allocation);
  const isOwn = (node: { replicaId: string }): boolean => deviceIdOf(node.replicaId) === deviceIdOf(replicaId);
  const awaited = grant?.awaited.find(isOwn);
  if (awaited) return `${deviceId} of ${resource}: ${awaited.hostPath} is no longer found`;
  // Akri's IDs are slots, and a handler alone knows whether the device behind a virtual node is there.
  if (
    !wanted ||
    source === "akri" ||
    grant?.nodes.some((node) => isOwn(node) && (node.location || source !== "handler"))
  )
    return undefined;
  const device = deviceBehind(wanted, replicaId);
  if (device && isWorking(device)) return undefined;
  return `${deviceId} of ${resource}: ${device?.unhealthyReason ?? "it is no longer found"}`;
}
