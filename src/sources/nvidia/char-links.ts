import { mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { cannot } from "../../runtime/errors.ts";
import { lstat } from "../../runtime/files.ts";
import { numberOf } from "../device-node.ts";

/**
 * Creates the `/dev/char/MAJOR:MINOR` links that NVIDIA's driver leaves out, and returns any error. Without them,
 * systemd revokes a running container's access to the device nodes at the next `daemon-reload`.
 */
export function makeCharLinks(devRoot: string, nodes: Iterable<string>): string[] {
  try {
    for (const node of nodes) {
      const stats = lstat(node);
      if (!stats?.isCharacterDevice()) continue;
      const link = join(devRoot, "dev", numberOf(stats));
      if (lstat(link)) continue;
      mkdirSync(dirname(link), { recursive: true, mode: 0o755 });
      symlinkSync(relative(dirname(link), node), link);
    }
    return [];
  } catch (error) {
    return [cannot(`link the GPUs in ${join(devRoot, "dev/char")}`, error).message];
  }
}
