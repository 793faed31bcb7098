import { symlink } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { lstat } from "../../runtime/async-files.ts";
import { cannot, errorCode } from "../../runtime/errors.ts";
import { inOrder, withDirectory } from "../../runtime/ordered-files.ts";
import { numberOf } from "../device-node.ts";

/**
 * Creates the `/dev/char/MAJOR:MINOR` links that NVIDIA's driver leaves out, and returns any error. Without them,
 * systemd revokes a running container's access to the device nodes at the next `daemon-reload`.
 */
export async function makeCharLinks(devRoot: string, nodes: Iterable<string>): Promise<string[]> {
  try {
    for (const node of nodes) {
      const stats = await lstat(node);
      if (!stats?.isCharacterDevice()) continue;
      const link = join(devRoot, "dev", numberOf(stats));
      if (await lstat(link)) continue;
      const create = (): Promise<void> => symlink(relative(dirname(link), node), link);
      // Another resource's scan may have made it meanwhile.
      await inOrder(link, () => withDirectory(link, create)).catch((error: unknown) => {
        if (errorCode(error) !== "EEXIST") throw error;
      });
    }
    return [];
  } catch (error) {
    return [cannot(`link the GPUs in ${join(devRoot, "dev/char")}`, error).message];
  }
}
