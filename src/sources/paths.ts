import type { Stats } from "node:fs";
import { basename, join } from "node:path";
import type { ResourceSpec } from "../config/config.ts";
import type { Device } from "../model/device.ts";
import { toDeviceId } from "../model/names.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { listDirectory, lstat, stat } from "../runtime/files.ts";
import { some } from "../runtime/text.ts";
import { expandGlob, isGlob } from "./expand-glob.ts";
import type { Source } from "./source.ts";

interface Match {
  readonly path: string;
  /** The path itself, or the nodes in it if it is a directory. */
  readonly nodes: readonly string[];
}

export function paths(patterns: readonly string[], { group }: ResourceSpec): Source {
  return {
    scan(notice) {
      const finder = new NodeFinder(notice);
      const matches = patterns.map((pattern) => finder.find(pattern));
      const distinct = [...new Map(matches.flat().map((match) => [match.path, match])).values()];
      const devices =
        group === "all"
          ? matches.every(({ length }) => length > 0)
            ? [
                toDevice(
                  "all",
                  distinct.flatMap(({ nodes }) => nodes),
                ),
              ]
            : []
          : distinct.map(({ path, nodes }) => toDevice(toDeviceId(path.replace(/^\/dev\//, "")), nodes));
      return { devices, warnings: finder.warnings() };
    },
  };
}

function toDevice(id: string, nodes: readonly string[]): Device {
  return {
    id,
    numaNodes: [],
    attributes: {},
    nodes: nodes.map((path) => ({ hostPath: path, containerPath: path, permissions: "rw" })),
  };
}

class NodeFinder {
  private readonly dangling: string[] = [];
  private readonly plainFiles: string[] = [];

  constructor(private readonly notice: Notice) {}

  find(pattern: string): Match[] {
    const listed = isGlob(basename(pattern));
    return expandGlob(pattern, this.notice).flatMap((path) => {
      if (!listed) this.notice.path(path);
      const stats = this.follow(path);
      // `/dev/snd` means the whole directory, but `/dev/input/*` does not mean `by-id` too.
      const nodes = stats?.isDirectory() && !listed ? this.nodesIn(path) : isNode(stats) ? [path] : [];
      if (stats && !stats.isDirectory() && !isNode(stats)) this.plainFiles.push(path);
      return nodes.length > 0 ? [{ path, nodes }] : [];
    });
  }

  warnings(): string[] {
    return [
      ...(this.dangling.length > 0 ? [`skipped, since the link leads nowhere: ${some(this.dangling)}`] : []),
      ...(this.plainFiles.length > 0 ? [`skipped, since it is not a device node: ${some(this.plainFiles)}`] : []),
    ];
  }

  private nodesIn(directory: string): string[] {
    this.notice.entries(directory);
    return listDirectory(directory)
      .sort()
      .map((name) => join(directory, name))
      .filter((path) => isNode(this.follow(path)));
  }

  private follow(path: string): Stats | undefined {
    const own = lstat(path);
    if (!own?.isSymbolicLink()) return own;
    this.notice.path(path);
    const target = stat(path);
    if (!target) this.dangling.push(path);
    return target;
  }
}

function isNode(stats: Stats | undefined): boolean {
  return stats !== undefined && (stats.isCharacterDevice() || stats.isBlockDevice());
}
