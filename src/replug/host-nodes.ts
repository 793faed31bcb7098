import { join } from "node:path";
import type { DeviceNode } from "../model/device.ts";
import { listEntries, stat } from "../runtime/async-files.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { isNode, numberOf } from "../sources/device-node.ts";
import { type Description, describeNumber } from "../sources/hardware/describe.ts";
import type { Roots } from "../sources/hardware/sys-device.ts";

/** A node, with what is behind it just now. */
export interface HostNode extends DeviceNode, Description {
  readonly number: string;
  readonly inode: number;
  readonly isInDirectory?: boolean;
}

/** Looks at a node, and watches it. A directory gives the nodes below it, as it does to a runtime. */
export async function lookAt(node: DeviceNode, roots: Roots, notice: Notice): Promise<HostNode[]> {
  const { hostPath, containerPath } = node;
  await notice.path(hostPath);
  const stats = await stat(hostPath);
  if (stats && isNode(stats))
    return [{ ...node, number: numberOf(stats), inode: stats.ino, ...(await describeNumber(roots, numberOf(stats))) }];
  if (!stats?.isDirectory()) return [];
  await notice.entries(hostPath);
  const children = (await listEntries(hostPath)).filter((entry) => !entry.isSymbolicLink());
  const below = children.map(({ name }) =>
    lookAt({ ...node, hostPath: join(hostPath, name), containerPath: join(containerPath, name) }, roots, notice),
  );
  return (await Promise.all(below)).flat().map((child) => ({ ...child, followsName: true, isInDirectory: true }));
}
