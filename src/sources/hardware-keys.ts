// A hardware key is a path that names one piece of hardware in the same way in every resource. Two devices conflict
// when a key of one equals, or lies below, a key of the other, as a tty lies below its USB device.

import { join } from "node:path";
import type { Device, DeviceNode } from "../model/device.ts";
import type { DiscoveredDevice } from "../model/discovered.ts";
import { ignoreUnlessHung, listDirectory, realpath, stat } from "../runtime/async-files.ts";
import { messageOf } from "../runtime/errors.ts";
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
export async function hardwareOf(sysRoot: string, nodes: readonly DeviceNode[]): Promise<string[]> {
  const paths = (await Promise.all(nodes.map(({ hostPath }) => nodesAt(hostPath)))).flat();
  const areControl = paths.length > 1 ? await Promise.all(paths.map(isControlNode)) : [];
  const own = paths.filter((_, index) => !areControl[index]);
  return usable(await Promise.all((own.length > 0 ? own : paths).map((path) => hardwareAt(sysRoot, path))));
}

/** The keys of a handler's device. A udev handler also names its devpath, which is all that a PCI device may have. */
export async function hardwareOfDiscovered(
  sysRoot: string,
  { nodes, properties }: DiscoveredDevice,
): Promise<string[]> {
  return usable([properties.UDEV_DEVPATH ?? "", ...(await hardwareOf(sysRoot, nodes))]);
}

/**
 * The key of one node, through any link or copy: its devpath, or its device number where sysfs has no entry, as for
 * NVIDIA's nodes. A path that leads to no node, or cannot be read, is its own key. It rejects only if a path hangs.
 */
export async function hardwareAt(sysRoot: string, path: string): Promise<string> {
  const stats = await stat(path).catch(ignoreUnlessHung);
  if (!stats || !isNode(stats)) return path;
  return (await devpathBehind(`${sysRoot}/dev/${numberOf(stats)}`)) ?? `/dev/${numberOf(stats)}`;
}

/** For `catch`: the fields of a device whose keys cannot be read. */
export function unhealthyFrom(error: unknown): Pick<Device, "hardware" | "unhealthyReason"> {
  return { hardware: [], unhealthyReason: messageOf(error) };
}

function usable(keys: readonly string[]): string[] {
  return [...new Set(keys)].filter((key) => key.startsWith("/") && key.length <= MAX_KEY_LENGTH);
}

async function isControlNode(path: string): Promise<boolean> {
  const names = [path, await realpath(path).catch(ignoreUnlessHung)];
  return CONTROL_NODES.some((ending) => names.some((name) => name?.endsWith(ending)));
}

/** The path itself, or the nodes in it if it is a directory. */
async function nodesAt(path: string): Promise<string[]> {
  if (!(await stat(path).catch(ignoreUnlessHung))?.isDirectory()) return [path];
  const children = ((await listDirectory(path).catch(ignoreUnlessHung)) ?? []).map((name) => join(path, name));
  const stats = await Promise.all(children.map((child) => stat(child).catch(ignoreUnlessHung)));
  return children.filter((_, index) => isNode(stats[index]));
}
