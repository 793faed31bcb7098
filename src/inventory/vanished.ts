import type { Allocation } from "../allocations/allocation.ts";
import type { Device } from "../model/device.ts";

/** The listed devices that are no longer found, as unhealthy. They have no hardware keys, as their port may be reused. */
export function vanishedAmong(listed: readonly Device[], found: readonly Device[]): Device[] {
  return absentFrom(found, listed).map((device) => {
    const [node] = device.nodes;
    const unhealthyReason = node
      ? `${node.hostPath} is no longer found`
      : (device.unhealthyReason ?? "it is no longer found");
    return { ...device, unhealthyReason, hardware: [] };
  });
}

/** Those of `devices` whose ID is not among `found`. */
export function absentFrom(found: readonly Device[], devices: readonly Device[]): Device[] {
  const others = devices.length > 0 ? [...new Set(devices).difference(new Set(found))] : [];
  const present = new Set(others.length > 0 ? found.map(({ id }) => id) : []);
  return others.filter(({ id }) => !present.has(id));
}

/** Placeholders for the devices that pods held before the agent started, in case the first scan does not find them. */
export function heldBeforeStart(allocations: readonly Allocation[]): Device[] {
  const unhealthyReason = "it is allocated to a pod, but it has not been found since the agent started";
  const ids = new Set(allocations.map(({ deviceId }) => deviceId));
  return Array.from(ids, (id) => ({ id, unhealthyReason, numaNodes: [], attributes: {}, nodes: [] }));
}
