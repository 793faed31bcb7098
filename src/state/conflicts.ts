import { basename } from "node:path";
import { type Allocation, describeHolder, identityOf } from "../allocations/allocation.ts";
import { API_NAMES } from "../model/backend.ts";
import type { Device } from "../model/device.ts";
import { apiOf, deviceBehind, type Resource } from "../model/resource.ts";
import { some } from "../runtime/text.ts";
import { type HardwareIndex, keysOf, overlap } from "./hardware-index.ts";

/** These device IDs do not name hardware, so they are never matched between resources. */
const GENERIC_ID = /^(all|\d+)$/;

/** What the rules below need to know of the node. */
export interface NodeView {
  readonly index: HardwareIndex;
  readonly resource: (name: string) => Resource | undefined;
  readonly allocationsOf: (name: string) => readonly Allocation[];
  /** See `orphansAmong`. */
  readonly orphans: () => Allocation[];
  /** See `NodeState.setInUse`. */
  readonly inUse?: (name: string) => ReadonlyMap<string, string> | undefined;
}

export interface Conflicts {
  /** The resource with the devices that no new pod may get marked unhealthy. */
  readonly offered: Resource;
  /** Messages on devices that stay offered although a pod holds them under another name. */
  readonly warnings: readonly string[];
  /** Whether an orphaned allocation is in the way, which ends only with its pod. */
  readonly waitsForPods: boolean;
}

/**
 * Picks the orphaned allocations: their pod still exists, but their resource no longer offers the held device through
 * the same API, as after a rename. Kubelet counts devices by resource name, so it would give that hardware to a second pod.
 */
export function orphansAmong(
  allocations: readonly Allocation[],
  wanted: Resource | undefined,
  isConfigured: boolean,
): Allocation[] {
  return allocations.filter(({ api, replicaId, deviceId, hardware }) => {
    if (hardware.length === 0) return !isConfigured && !GENERIC_ID.test(deviceId);
    return !(wanted && apiOf(wanted) === api && deviceBehind(wanted, replicaId)?.hardware?.length);
  });
}

/**
 * Applies three rules to a resource.
 * - Hardware that both APIs select stays with DRA while a claim holds it, and otherwise with the device plugin API.
 * - Hardware that a container has followed to another ID goes to no new pod, with the exceptions below.
 * - Hardware of an orphaned allocation goes to no new pod. Within one API, a device with replicas is meant to be shared
 *   and only gets a warning. So does one that a pod holds through this resource, because a restarting kubelet rejects
 *   a pod whose device is unhealthy.
 */
export function markConflicts(resource: Resource, node: NodeView, hasDraResources: boolean): Conflicts {
  const api = apiOf(resource);
  const held = new Set(
    node
      .allocationsOf(resource.name)
      .filter((one) => one.api === api)
      .map(({ deviceId }) => deviceId),
  );
  const devices = resource.devices.filter(({ id }) => api !== "dra" || !held.has(id));
  const reasons = new Map<Device, string>();
  for (const device of hasDraResources ? devices : []) {
    const other = otherApiOffering(device, resource, node);
    if (other) reasons.set(device, `its hardware is offered as ${other.name}, through ${API_NAMES[apiOf(other)]}`);
  }

  const inUse = node.inUse?.(resource.name);
  for (const device of inUse ? devices : []) {
    const reason = inUse?.get(device.id);
    if (reason && !held.has(device.id) && !hasReplicas(resource, device)) reasons.set(device, reason);
  }

  const warnings = new Set<string>();
  let waitsForPods = false;
  for (const orphan of node.orphans()) {
    for (const device of devicesHeldBy(orphan, resource, node.index)) {
      const holder = `${describeHolder(orphan)} uses it as ${orphan.resource}, through ${API_NAMES[orphan.api]}`;
      const staysOffered =
        orphan.api === api ? held.has(device.id) || hasReplicas(resource, device) : !devices.includes(device);
      if (staysOffered) warnings.add(`${device.id} stays offered, although ${holder}`);
      else if (!reasons.has(device)) reasons.set(device, holder);
      waitsForPods = true;
    }
  }
  return { offered: withUnhealthy(resource, reasons), warnings: [...warnings], waitsForPods };
}

/**
 * Describes the hardware that these resources share with any other. That is only reported, since it may be intended.
 * `groupOf` gives one name to the resources of an Akri Configuration, which count their holders together.
 */
export function describeOverlaps(
  resources: readonly Resource[],
  index: HardwareIndex,
  groupOf = (name: string): string => name,
): string[] {
  const [others, shared] = [new Set<string>(), new Set<string>()];
  for (const { name, devices } of resources) {
    for (const [other, key] of index.overlapping(keysOf(devices))) {
      if (groupOf(other) === groupOf(name)) continue;
      others.add(groupOf(other));
      shared.add(basename(key));
    }
  }
  if (others.size === 0) return [];
  return [
    `shares ${some([...shared].sort())} with ${some([...others].sort())}, so two pods can be given the same hardware`,
  ];
}

function otherApiOffering({ hardware = [] }: Device, resource: Resource, node: NodeView): Resource | undefined {
  for (const [name] of node.index.overlapping(hardware)) {
    const other = node.resource(name);
    if (!other || apiOf(other) === apiOf(resource)) continue;
    const isClaimed = (one: Allocation): boolean => one.api === "dra" && overlap(one.hardware, hardware);
    if (apiOf(resource) === "dra" || node.allocationsOf(name).some(isClaimed)) return other;
  }
  return undefined;
}

function devicesHeldBy(orphan: Allocation, resource: Resource, index: HardwareIndex): Device[] {
  // An allocation that was never recorded in held.json has only its ID to go by.
  if (orphan.hardware.length === 0) return resource.devices.filter(({ id }) => id === orphan.deviceId);
  if (!index.resourcesWith(orphan.hardware).has(resource.name)) return [];
  const isOwn = orphan.resource === resource.name;
  // With `vanished: remove`, as in generic-device-plugin, a replugged device is offered at once under its new ID.
  if (isOwn && !deviceBehind(resource, orphan.replicaId)) return [];
  return resource.devices.filter((device) => {
    const identity = identityOf(device);
    const isAnotherUnit = identity !== undefined && orphan.identity !== undefined && identity !== orphan.identity;
    if (isAnotherUnit || (isOwn && device.id === orphan.deviceId)) return false;
    return overlap(device.hardware ?? [], orphan.hardware);
  });
}

function hasReplicas({ slots }: Resource, device: Device): boolean {
  return [...slots.values()].filter((one) => one === device).length > 1;
}

function withUnhealthy(resource: Resource, reasons: ReadonlyMap<Device, string>): Resource {
  if (reasons.size === 0) return resource;
  const marked = new Map(Array.from(reasons, ([device, unhealthyReason]) => [device, { ...device, unhealthyReason }]));
  return {
    ...resource,
    devices: resource.devices.map((device) => marked.get(device) ?? device),
    slots: new Map(Array.from(resource.slots, ([id, device]) => [id, marked.get(device) ?? device])),
    allocate: (granted) => resource.allocate(granted, [...reasons.keys()]),
  };
}
