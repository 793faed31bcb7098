import type { Device } from "../model/device.ts";
import { readlink, realpath, stat } from "../runtime/async-files.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { isNode } from "../sources/device-node.ts";
import { Globs } from "../sources/globs.ts";

/** Applies a resource's `links`. A link to a node goes to that node's device, and any other link to every device. */
export async function withSymlinks(
  devices: readonly Device[],
  patterns: readonly string[],
  notice: Notice,
): Promise<Device[]> {
  const matches = await Promise.all(patterns.map((pattern) => new Globs().expand(pattern, notice)));
  const found = await inBatches(matches.flat(), async ({ path }) => {
    await notice.path(path);
    const [target, stats] = await Promise.all([readlink(path), stat(path)]);
    return target && stats ? [{ path, target, node: isNode(stats) ? await realpath(path) : undefined }] : [];
  });
  const byNode = Map.groupBy(found.flat(), ({ node }) => node);
  const shared = (byNode.get(undefined) ?? []).map(({ path, target }) => ({ path, target }));
  return inBatches(devices, async (device) => {
    const own = await inBatches(device.nodes, async ({ hostPath }) => {
      const links = byNode.get((await realpath(hostPath)) ?? hostPath) ?? [];
      return links.flatMap(({ path }) => (path === hostPath ? [] : { path, target: hostPath }));
    });
    return { ...device, symlinks: [...shared, ...own.flat()] };
  });
}
