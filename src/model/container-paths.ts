import type { ContainerEdits, DeviceNode, Mount } from "./device.ts";

/**
 * Gives each node and mount a container path of its own, since kubelet and CDI keep only one entry for a path. Repeats
 * are merged, and a second node for `/dev/zigbee` moves to `/dev/zigbee-2`. Two different mounts at one path throw: no
 * program would look for a moved mount.
 *
 * `taken` maps container paths to host paths. Pass the same map for edits that may reach the same container.
 */
export function withDistinctPaths(edits: ContainerEdits, taken = new Map<string, string>()): ContainerEdits {
  const nodes = new Map<string, DeviceNode>();
  for (const node of edits.nodes) {
    let containerPath = node.containerPath;
    for (let use = 2; (taken.get(containerPath) ?? node.hostPath) !== node.hostPath; use++) {
      containerPath = `${node.containerPath}-${use}`;
    }
    taken.set(containerPath, node.hostPath);
    nodes.set(containerPath, { ...node, containerPath });
  }

  const mounts = new Map<string, Mount>();
  for (const mount of edits.mounts) {
    const other = mounts.get(mount.containerPath) ?? mount;
    if (other.hostPath !== mount.hostPath) {
      throw new Error(`${other.hostPath} and ${mount.hostPath} cannot both be mounted at ${mount.containerPath}`);
    }
    mounts.set(mount.containerPath, mount);
  }
  return { ...edits, nodes: [...nodes.values()], mounts: [...mounts.values()] };
}
