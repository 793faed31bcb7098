import type { Device } from "./device.ts";
import { replicaId } from "./names.ts";
import type { Slots } from "./resource.ts";

/** Kubelet drops the stream on a larger message. */
export const MAX_LIST_BYTES = 4 * 1024 * 1024;

/** Throws, before building anything, where kubelet could not receive the list. */
export function createSlots(devices: readonly Device[], replicas: number): Slots {
  if (listBytes(devices, replicas) > MAX_LIST_BYTES) throw new Error(describeExcess(devices, replicas));
  const slots = new Map<string, Device>();
  for (const device of devices) {
    for (let replica = 0; replica < replicas; replica++) slots.set(replicaId(device.id, replica), device);
  }
  return slots;
}

/** The size of the ListAndWatch message with every device Unhealthy, so that a fault can never make it too large. */
export function listBytes(devices: readonly Device[], replicas: number): number {
  let total = 0;
  // Replicas whose numbers have as many digits have IDs of one length.
  for (let first = 0; first < replicas; first = nextLength(first)) {
    const alike = Math.min(nextLength(first), replicas) - first;
    for (const device of devices) total += alike * entryBytes(replicaId(device.id, first), device.numaNodes);
  }
  return total;
}

function nextLength(replica: number): number {
  return replica === 0 ? 1 : replica * 10;
}

function entryBytes(id: string, numaNodes: readonly number[]): number {
  const nodes = numaNodes.reduce((sum, node) => sum + fieldBytes(node === 0 ? 0 : 1 + varintBytes(node)), 0);
  const topology = numaNodes.length > 0 ? fieldBytes(nodes) : 0;
  return fieldBytes(fieldBytes(Buffer.byteLength(id)) + fieldBytes("Unhealthy".length) + topology);
}

function fieldBytes(payloadBytes: number): number {
  return 1 + varintBytes(payloadBytes) + payloadBytes;
}

function varintBytes(value: number): number {
  return value < 128 ? 1 : 1 + varintBytes(Math.floor(value / 128));
}

function describeExcess(devices: readonly Device[], replicas: number): string {
  const mostReplicas = largest(replicas, (tried) => listBytes(devices, tried) <= MAX_LIST_BYTES);
  const most =
    mostReplicas > 0
      ? `${mostReplicas} replicas`
      : `${largest(devices.length, (tried) => listBytes(devices.slice(0, tried), 1) <= MAX_LIST_BYTES)} devices`;
  return `${devices.length} x ${replicas} replicas would exceed kubelet's 4 MiB limit on a device list; at most ${most} fit`;
}

/** The largest number below `tooMany` that fits. */
function largest(tooMany: number, fits: (amount: number) => boolean): number {
  let [low, high] = [0, tooMany];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (fits(middle)) low = middle;
    else high = middle;
  }
  return low;
}
