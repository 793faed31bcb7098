// A hardware key is a path that names one piece of hardware in the same way in every resource. Two devices conflict
// when a key of one equals, or lies below, a key of the other, as a tty lies below its USB device.

import { realpathSync, type Stats } from "node:fs";
import { join } from "node:path";
import type { DeviceNode } from "../model/device.ts";
import type { DiscoveredDevice } from "../model/discovered.ts";
import { listDirectory, stat } from "../runtime/files.ts";
import { isNode, numberOf } from "./device-node.ts";
import { devpathBehind } from "./hardware/sys-device.ts";

/** Far beyond a real path. An external handler can send any text, and every ancestor of a key is indexed. */
const MAX_KEY_LENGTH = 512;

/** A driver's control nodes, which come with each of its devices. */
const CONTROL_NODES = [
  "/vfio/vfio",
  "/iommu",
  "/kfd",
  "/nvidiactl",
  "/nvidia-uvm",
  "/nvidia-uvm-tools",
  "/nvidia-modeset",
  "/infiniband/rdma_cm",
  "/snd/seq",
  "/snd/timer",
  "/loop-control",
  "/mapper/control",
];

/** The keys of a device with these nodes. Control nodes count only if the device consists of nothing else. */
export function hardwareOf(sysRoot: string, nodes: readonly DeviceNode[]): string[] {
  const paths = nodes.flatMap(({ hostPath }) => (statsOf(hostPath)?.isDirectory() ? nodesIn(hostPath) : hostPath));
  const own = paths.length > 1 ? paths.filter((path) => !isControlNode(path)) : paths;
  return usable((own.length > 0 ? own : paths).map((path) => hardwareAt(sysRoot, path)));
}

/** The keys of a handler's device. A udev handler also names its devpath, which is all that a PCI device may have. */
export function hardwareOfDiscovered(sysRoot: string, { nodes, properties }: DiscoveredDevice): string[] {
  return usable([properties.UDEV_DEVPATH ?? "", ...hardwareOf(sysRoot, nodes)]);
}

/**
 * The key of one node, through any link or copy: its devpath, or its device number where sysfs has no entry, as for
 * NVIDIA's nodes. A path that leads to no node is its own key.
 */
export function hardwareAt(sysRoot: string, path: string): string {
  const stats = statsOf(path);
  if (!stats || !isNode(stats)) return path;
  return devpathBehind(`${sysRoot}/dev/${numberOf(stats)}`) ?? `/dev/${numberOf(stats)}`;
}

function usable(keys: readonly string[]): string[] {
  return [...new Set(keys)].filter((key) => key.startsWith("/") && key.length <= MAX_KEY_LENGTH);
}

function isControlNode(path: string): boolean {
  const names = [path, orUndefined(() => realpathSync(path))];
  return CONTROL_NODES.some((ending) => names.some((name) => name?.endsWith(ending)));
}

function nodesIn(directory: string): string[] {
  const names = orUndefined(() => listDirectory(directory)) ?? [];
  return names.map((name) => join(directory, name)).filter((path) => isNode(statsOf(path)));
}

function statsOf(path: string): Stats | undefined {
  return orUndefined(() => stat(path));
}

/** One unreadable path must not fail the scan of every other device. */
function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
