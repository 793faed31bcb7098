import { join } from "node:path";
import { listDirectory, readText } from "../../runtime/async-files.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import type { MatchedNode } from "./identify.ts";

/** Keeps the nodes of the AMD GPUs and partitions that are in use. The driver makes nodes for every possible partition. */
export async function inKfdTopology(found: readonly MatchedNode[], sysRoot: string): Promise<MatchedNode[]> {
  const topology = join(sysRoot, "class/kfd/kfd/topology/nodes");
  const renderNodes = await inBatches(await listDirectory(topology), async (name) => {
    const minor = /^drm_render_minor (\d+)$/m.exec((await readText(join(topology, name, "properties"))) ?? "")?.[1];
    return `dri/renderD${minor}`;
  });
  const inUse = new Set(
    found.flatMap(({ name, location }) => (renderNodes.includes(name) && location ? location.port : [])),
  );
  return found.filter(({ location }) => location && inUse.has(location.port));
}
