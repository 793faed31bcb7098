import type { Device } from "./device.ts";
import { type ReplicaIdScheme, replicaId } from "./names.ts";
import type { Slots } from "./resource.ts";

/** Kubelet drops the stream on a larger message. */
export const MAX_LIST_BYTES = 4 * 1024 * 1024;
/** Covers the tags, the lengths, the health, and a replica's suffix or a SHA-1 in place of the ID. */
const MAX_ENTRY_OVERHEAD = 64;
const MAX_NUMA_NODE_BYTES = 13;

/** With DRA each replica is an entry in a slice, which every scheduler keeps in memory. */
export const MAX_DRA_DEVICES = 10_000;

export function draSizeError(replicas: number): string | undefined {
  if (replicas <= MAX_DRA_DEVICES) return undefined;
  return `it has ${replicas} replicas in all, and DRA serves at most ${MAX_DRA_DEVICES}`;
}

/** Throws, before building anything, where kubelet could not receive the list. */
export function createSlots(devices: readonly Device[], replicas: number, scheme?: ReplicaIdScheme): Slots {
  const error = listSizeError(devices, replicas, scheme);
  if (error) throw new Error(error);
  const slots = new Map<string, Device>();
  for (const device of devices) {
    const amount = device.replicas ?? replicas;
    for (let replica = 0; replica < amount; replica++) slots.set(replicaId(device.id, replica, scheme), device);
  }
  return slots;
}

/** Says why kubelet could not receive the list of these devices, if it could not. */
export function listSizeError(
  devices: readonly Device[],
  replicas: number,
  scheme?: ReplicaIdScheme,
): string | undefined {
  // The exact size is slow to work out, and few lists come near the limit.
  let most = 0;
  for (const { id, numaNodes, replicas: amount = replicas } of devices) {
    most += amount * (3 * id.length + MAX_ENTRY_OVERHEAD + MAX_NUMA_NODE_BYTES * numaNodes.length);
  }
  if (most <= MAX_LIST_BYTES) return undefined;
  return listBytes(devices, replicas, scheme) > MAX_LIST_BYTES ? describeExcess(devices, replicas, scheme) : undefined;
}

/** The size of the ListAndWatch message with every device Unhealthy, so that a change of health cannot make it too large. */
export function listBytes(devices: readonly Device[], replicas: number, scheme?: ReplicaIdScheme): number {
  let total = 0;
  for (const { id, numaNodes, replicas: amount = replicas } of devices) {
    // Counts the replicas in groups of 1, 9, 90 and so on, since the IDs within a group are equally long.
    for (let first = 0; first < amount; first = nextLength(first)) {
      total += (Math.min(nextLength(first), amount) - first) * entryBytes(replicaId(id, first, scheme), numaNodes);
    }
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

function describeExcess(devices: readonly Device[], replicas: number, scheme?: ReplicaIdScheme): string {
  const asked = devices.reduce((most, device) => Math.max(most, device.replicas ?? replicas), 1);
  const alike = devices.map((device) => ({ ...device, replicas: undefined }));
  const fits = (amount: number, each: number): boolean =>
    listBytes(alike.slice(0, amount), each, scheme) <= MAX_LIST_BYTES;
  const mostReplicas = largest(asked, (tried) => fits(devices.length, tried));
  const most =
    mostReplicas > 0 ? `${mostReplicas} replicas` : `${largest(devices.length, (tried) => fits(tried, 1))} devices`;
  return `${devices.length} x ${asked} replicas would exceed kubelet's 4 MiB limit on a device list; at most ${most} fit`;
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
