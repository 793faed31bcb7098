import type { ResourceSpec } from "../config/config.ts";
import type { Device } from "../model/device.ts";
import { draSizeError, listBytes, listSizeError, MAX_DRA_DEVICES, MAX_LIST_BYTES } from "../model/slots.ts";
import { some } from "../runtime/text.ts";

/** Says why the resource's API cannot carry all of these devices, if it cannot. */
export function sizeError({ api, replicas, replicaIds }: ResourceSpec, devices: readonly Device[]): string | undefined {
  const total = devices.reduce((sum, device) => sum + (device.replicas ?? replicas), 0);
  return (api === "dra" ? draSizeError(total) : undefined) ?? listSizeError(devices, replicas, replicaIds);
}

/**
 * Leaves out the devices that the resource's API has no room for, and says so. Room goes first to the IDs in the first
 * of `preferred`, then to those in the next. If not even one device fits, all are returned, to be refused whole.
 */
export function withinLimits(
  spec: ResourceSpec,
  devices: readonly Device[],
  preferred: readonly (readonly string[])[] = [],
): { devices: readonly Device[]; excess?: string } {
  const error = sizeError(spec, devices);
  if (!error) return { devices };
  const byId = new Map(devices.map((device) => [device.id, device]));
  const kept = new Set<Device>();
  let [bytesLeft, replicasLeft] = [MAX_LIST_BYTES, spec.api === "dra" ? MAX_DRA_DEVICES : Infinity];
  for (const device of new Set([...preferred.flat().flatMap((id) => byId.get(id) ?? []), ...devices])) {
    const [bytes, replicas] = [listBytes([device], spec.replicas, spec.replicaIds), device.replicas ?? spec.replicas];
    if (bytes > bytesLeft || replicas > replicasLeft) continue;
    [bytesLeft, replicasLeft] = [bytesLeft - bytes, replicasLeft - replicas];
    kept.add(device);
  }
  if (kept.size === 0) return { devices };
  const leftOut = devices.filter((device) => !kept.has(device)).map(({ id }) => id);
  return { devices: devices.filter((device) => kept.has(device)), excess: `${error}; left out: ${some(leftOut)}` };
}
