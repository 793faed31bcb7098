import type { Device } from "./device.ts";
import type { AllocationRequest, Slots } from "./resource.ts";

export type Placement = "spread" | "pack";

interface Candidate {
  /** The device's free replica IDs. They are taken from the end. */
  readonly free: string[];
  inUse: number;
  picked: number;
}

/**
 * Chooses replicas one at a time: `spread` from the device with the fewest in use, `pack` from the one with the most.
 * Kubelet rejects the pod on an error, so unknown IDs are skipped and the answer may be short.
 */
export function placeReplicas(
  slots: Slots,
  { available, required, size }: AllocationRequest,
  placement: Placement,
): string[] {
  const chosen = new Set(required);
  const offered = new Set(available);
  const candidates = new Map<Device, Candidate>();
  for (const [id, device] of slots) {
    const candidate = candidates.get(device) ?? { free: [], inUse: 0, picked: 0 };
    candidates.set(device, candidate);
    if (chosen.has(id)) candidate.picked++;
    if (offered.has(id) && !chosen.has(id)) candidate.free.push(id);
    else candidate.inUse++;
  }
  for (const { free } of candidates.values()) free.reverse();

  const sign = placement === "spread" ? 1 : -1;
  let open = [...candidates.values()];
  while (chosen.size < size) {
    open = open.filter(({ free }) => free.length > 0);
    open.sort((one, other) => sign * (one.inUse - other.inUse) || one.picked - other.picked);
    const best = open[0];
    if (!best) break;
    // `spread` takes one replica from each of the least used devices; `pack` takes all it can from one device.
    const round = placement === "spread" ? open.filter(({ inUse }) => inUse === best.inUse) : [best];
    for (const candidate of round) {
      const amount = Math.min(placement === "spread" ? 1 : candidate.free.length, size - chosen.size);
      for (const id of candidate.free.splice(candidate.free.length - amount).reverse()) chosen.add(id);
      candidate.inUse += amount;
      candidate.picked += amount;
    }
  }
  return [...chosen];
}
