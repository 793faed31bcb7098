import type { Stats } from "node:fs";
import { dirname } from "node:path";
import type { ResourceSpec } from "../config/config.ts";
import { nearest } from "../model/nearest.ts";
import { type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import { listDirectory, lstat, stat } from "../runtime/files.ts";
import { some } from "../runtime/text.ts";
import { isNode, numberOf } from "./device-node.ts";
import { Globs } from "./globs.ts";
import { type Description, describe } from "./hardware/describe.ts";
import { identify, type MatchedNode } from "./hardware/identify.ts";
import type { IdentityStore } from "./hardware/identity-store.ts";
import { inBatches } from "./hardware/in-batches.ts";
import { devpathBehind, type Roots, SysDevice } from "./hardware/sys-device.ts";
import type { Source } from "./source.ts";

const UNKNOWN: Description = { numaNodes: [], attributes: {} };

interface Match {
  readonly path: string;
  /** The path itself, or the nodes in it if it is a directory. */
  readonly nodes: readonly string[];
  /** The device number, such as `char/188:0`; absent for a directory. */
  readonly number?: string;
}

/** The `paths` source: one device for each node, or directory of nodes, that a pattern matches. */
export function paths(
  patterns: readonly string[],
  spec: ResourceSpec,
  roots: Roots,
  identities: IdentityStore,
): Source {
  const globs = new Globs({ listsDirectories: true });
  return {
    async scan(notice) {
      const finder = new NodeFinder(globs, notice);
      const byPattern = patterns.map((pattern) => finder.find(pattern));
      const incomplete = spec.group === "all" && byPattern.some(({ length }) => length === 0);
      const matches = incomplete ? [] : byPattern.flat();

      const numbers = [...new Set(matches.flatMap(({ number }) => number ?? []))];
      const descriptions = new Map<string | undefined, Description>(
        await inBatches(numbers, async (number) => [number, await describeNumber(roots, number)] as const),
      );
      // Two links to one piece of hardware, such as by-id and by-path, are one device.
      const found = new Map<string | undefined, MatchedNode>();
      for (const { path, nodes, number } of matches) {
        const description = descriptions.get(number) ?? UNKNOWN;
        const key = description.location ? number : path;
        if (found.has(key) || (description.location && !stat(path))) continue;
        found.set(key, {
          ...description,
          name: path.startsWith("/dev/") ? path.slice("/dev/".length) : path,
          nodes: nodes.map((node) => ({ hostPath: node, containerPath: node, permissions: "rw" })),
        });
      }
      const devices = identify([...found.values()], spec, identities);
      return { devices, warnings: [...globs.warnings(), ...finder.warnings(), ...identities.save()] };
    },
    explain: () => patterns.flatMap(whyNoPath),
  };
}

async function describeNumber(roots: Roots, number: string): Promise<Description> {
  const devpath = devpathBehind(`${roots.sys}/dev/${number}`);
  if (!devpath) return UNKNOWN;
  const isVirtual = /^\/devices\/virtual\/(?!nvme)/.test(devpath);
  return isVirtual ? { numaNodes: [], attributes: { devpath } } : describe(new SysDevice(roots, devpath));
}

class NodeFinder {
  private readonly dangling: string[] = [];
  private readonly plainFiles: string[] = [];

  constructor(
    private readonly globs: Globs,
    private readonly notice: Notice,
  ) {}

  find(pattern: string): Match[] {
    return this.globs.expand(pattern, this.notice).flatMap(({ path, children = [] }) => {
      const stats = this.follow(path);
      if (stats && isNode(stats)) return [{ path, nodes: [path], number: numberOf(stats) }];
      if (stats && !stats.isDirectory()) this.plainFiles.push(path);
      // `/dev/snd` means the whole directory, but `/dev/input/*` does not mean `by-id` too.
      const nodes = children.filter((child) => isNode(this.follow(child)));
      return nodes.length > 0 ? [{ path, nodes }] : [];
    });
  }

  warnings(): string[] {
    return [
      ...(this.dangling.length > 0 ? [`skipped, since the link leads nowhere: ${some(this.dangling)}`] : []),
      ...(this.plainFiles.length > 0 ? [`skipped, since it is not a device node: ${some(this.plainFiles)}`] : []),
    ];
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

function whyNoPath(pattern: string): string[] {
  if (new Globs().expand(pattern, noticeNothing).some(({ path }) => lstat(path))) return [];
  let [directory, name] = [dirname(pattern), pattern];
  while (!stat(directory)) [directory, name] = [dirname(directory), directory];
  const missing = name.slice(directory.length).replace(/^\//, "");
  const guess = nearest(missing.replace(/[*?]|\[.*?\]/g, ""), listDirectory(directory));
  return [`nothing matches ${pattern}: ${directory} has no ${missing}${guess ? `; the nearest is ${guess}` : ""}`];
}
