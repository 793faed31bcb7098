import { basename } from "node:path";
import type { Device, DeviceNode } from "../model/device.ts";
import { presentDeviceBehind, type Resource } from "../model/resource.ts";
import type { DeviceLocation } from "../sources/hardware/describe.ts";
import { overlap } from "../state/hardware-index.ts";
import type { Grant, GrantedNode } from "./grant.ts";
import type { HostNode } from "./host-nodes.ts";

export interface FollowInputs {
  /** One for each device. Their order decides which gets a path such as /dev/zigbee-2. */
  readonly replicaIds: readonly string[];
  /** Undefined if it is not configured, or not scanned yet. */
  readonly resource?: Resource;
  /** The resources of the grant's group. */
  readonly group: readonly Resource[];
  /** The nodes in the Allocate reply that kubelet has stored. */
  readonly replied: readonly Pick<DeviceNode, "hostPath" | "containerPath">[];
  readonly lookAt: (node: DeviceNode) => Promise<HostNode[]>;
  /** Whether other holders, who were given this very hardware, use all replicas of the device. */
  readonly isTaken: (resource: Resource, device: Device, location: DeviceLocation) => boolean;
}

/** A node that the holder should have. `earlier` is the same node of the same hardware, as it was last seen. */
type Candidate = HostNode & Pick<GrantedNode, "replicaId" | "listedAs"> & { readonly earlier?: GrantedNode };

/**
 * Works out which nodes a holder should have now. A node stays for as long as its number leads to the same hardware,
 * so that no edit of the config and no failed scan takes a working device from a container.
 */
export async function follow(grant: Grant, inputs: FollowInputs): Promise<Pick<Grant, "nodes" | "awaited">> {
  const { replicaIds, resource, lookAt } = inputs;
  const known = [...grant.nodes, ...grant.awaited];
  const devices = new Map(replicaIds.map((id) => [id, resource && presentDeviceBehind(resource, id)]));
  const idsArePlaces = resource?.replug?.idsArePlaces ?? true;

  const unchanged = await Promise.all(
    grant.nodes.map(async (earlier) => {
      const [now] = await lookAt(earlier);
      const isSame = now?.number === earlier.number && (!earlier.location || isSameNode(earlier, now));
      // One that came back as another device is looked for again below, since that device may have been taken.
      return isSame && !(earlier.listedAs && inputs.group.length > 0) ? [earlier] : [];
    }),
  );
  const kept = unchanged.flat();

  const listed = (device?: Device): readonly DeviceNode[] => (device && resource?.edits?.([device]).nodes) ?? [];
  const found: Candidate[] = [];
  for (const [replicaId, device] of devices) {
    const own = known.filter((node) => node.replicaId === replicaId);
    const nodes = resource && device ? await nodesOf(resource, device, inputs) : [];
    const candidates = idsArePlaces ? await byHardware(nodes, own, kept, inputs) : byId(nodes, own, device);
    found.push(...candidates.map((node) => ({ ...node, replicaId })));
  }
  const nodes = withPaths(kept, found, inputs.replied);

  const isAwaited = (node: GrantedNode): boolean => {
    const current = nodes.filter(({ replicaId }) => replicaId === node.replicaId);
    if (
      current.some((one) => (node.location ? isSameUnit(node.location, one.location) : one.hostPath === node.hostPath))
    )
      return false;
    const device = devices.get(node.replicaId);
    const isAt = ({ hostPath }: Pick<DeviceNode, "hostPath">): boolean => hostPath === node.hostPath;
    // The node may have gone before the scan that will tell whether its device has.
    const isUndecided = listed(device).some(isAt) && !current.some(isAt);
    // A device that is there with other nodes has simply changed.
    return !device || isUndecided || (idsArePlaces && node.location !== undefined);
  };
  return { nodes, awaited: known.filter(isAwaited) };
}

async function nodesOf(resource: Resource, device: Device, { lookAt }: FollowInputs): Promise<HostNode[]> {
  return (await Promise.all((resource.edits?.([device]).nodes ?? []).map(lookAt))).flat();
}

/** The ID names the hardware, so its nodes are right, unless the kernel has reused one since the last scan. */
function byId(
  nodes: readonly HostNode[],
  own: readonly GrantedNode[],
  device?: Device,
): Omit<Candidate, "replicaId">[] {
  const isCurrent = ({ link, number, attributes: { devpath, serial } }: HostNode): boolean =>
    link === undefined ||
    (overlap([devpath ?? `/dev/${number}`], device?.hardware ?? []) &&
      (devpath !== device?.attributes.devpath || serial === device?.attributes.serial));
  return nodes.filter(isCurrent).map((node) => ({
    ...node,
    earlier: own.find(({ link, hostPath }) => (node.link ? link === node.link : hostPath === node.hostPath)),
  }));
}

/** The ID names a place. The holder keeps the hardware that it first had there, wherever in the group that is now. */
async function byHardware(
  nodes: readonly HostNode[],
  own: readonly GrantedNode[],
  kept: readonly GrantedNode[],
  inputs: FollowInputs,
): Promise<Omit<Candidate, "replicaId">[]> {
  const unpinned = nodes.map((node) => (node.isInDirectory ? { ...node, location: undefined } : node));
  const pinned = own.filter(({ location }) => location);
  if (pinned.length === 0) return Promise.all(unpinned.map((node) => withoutSharedSerial(node, inputs)));

  const found: Omit<Candidate, "replicaId">[] = unpinned.flatMap((node) => {
    const earlier = own.find((one) => (node.location ? isSameNode(one, node) : one.hostPath === node.hostPath));
    const unit = pinned.find(({ location }) => isSameUnit(location, node.location))?.location;
    // A node with a link was selected as a part of its hardware, so it may be a new one.
    if (node.location && !earlier && !(unit && node.link)) return [];
    return { ...node, earlier, location: node.location && { ...node.location, serial: unit?.serial } };
  });
  for (const earlier of pinned.filter((node) => !kept.includes(node) && !found.some((one) => one.earlier === node))) {
    for await (const { resource, device, node } of groupNodes(inputs)) {
      if (!node.location || !isSameNode(earlier, node) || inputs.isTaken(resource, device, node.location)) continue;
      const location = { ...node.location, serial: earlier.location?.serial };
      found.push({ ...node, location, earlier, listedAs: { resource: resource.name, deviceId: device.id } });
      break;
    }
  }
  return found;
}

/** Of two devices with one serial, each is known by its port. */
async function withoutSharedSerial(node: HostNode, inputs: FollowInputs): Promise<HostNode> {
  const { location } = node;
  if (!location?.serial) return node;
  for await (const { node: other } of groupNodes(inputs)) {
    if (other.location?.serial === location.serial && other.location.port !== location.port) {
      return { ...node, location: { ...location, serial: undefined } };
    }
  }
  return node;
}

async function* groupNodes(
  inputs: FollowInputs,
): AsyncGenerator<{ resource: Resource; device: Device; node: HostNode }> {
  for (const resource of inputs.group) {
    for (const device of resource.devices.filter(({ hardware }) => hardware?.length)) {
      for (const node of await nodesOf(resource, device, inputs)) yield { resource, device, node };
    }
  }
}

/** Gives each new node its container path: the kernel's name where that counts, or else the path that it has had. */
function withPaths(
  kept: readonly GrantedNode[],
  found: readonly Candidate[],
  replied: FollowInputs["replied"],
): GrantedNode[] {
  const nodes = [...kept];
  const repliedPathOf = ({ earlier, link, hostPath }: Candidate): string | undefined => {
    const isSame = (path: string): boolean => (link ? basename(path) === encodeURIComponent(link) : path === hostPath);
    if (earlier) return earlier.repliedPath;
    return replied.find((one) => isSame(one.hostPath))?.containerPath;
  };
  const pathOf = (node: Candidate): string | undefined => {
    if (node.followsName || node.containerPath.startsWith("/dev/bus/usb/")) return node.containerPath;
    return node.earlier?.containerPath ?? repliedPathOf(node);
  };
  // Those that have a path go first, so that no other takes it.
  for (const node of found.toSorted((one, other) => Number(!pathOf(one)) - Number(!pathOf(other)))) {
    if (nodes.some(({ hostPath }) => hostPath === node.hostPath)) continue;
    const wanted = pathOf(node) ?? node.containerPath;
    let containerPath = wanted;
    for (let use = 2; nodes.some((other) => other.containerPath === containerPath); use++)
      containerPath = `${wanted}-${use}`;
    const { replicaId, hostPath, number, permissions, owner, link, location, listedAs } = node;
    const repliedPath = repliedPathOf(node);
    nodes.push({
      replicaId,
      containerPath,
      repliedPath,
      hostPath,
      number,
      permissions,
      owner,
      link,
      location,
      listedAs,
    });
  }
  for (const node of nodes.filter(({ link }) => link)) {
    const { repliedPath } = node;
    if (repliedPath && !nodes.some(({ containerPath }) => containerPath === repliedPath))
      nodes.push({ ...node, containerPath: repliedPath });
  }
  return nodes;
}

export function isSameUnit(pinned: DeviceLocation | undefined, seen: DeviceLocation | undefined): boolean {
  return !!pinned && (pinned.serial ? pinned.serial === seen?.serial : pinned.port === seen?.port);
}

function isSameNode({ location: pinned }: GrantedNode, { location: seen }: HostNode): boolean {
  return isSameUnit(pinned, seen) && pinned?.part === seen?.part;
}
