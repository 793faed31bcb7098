import type { Stats } from "node:fs";
import { dirname } from "node:path";
import type { ResourceSpec } from "../config/config.ts";
import { nearest } from "../model/nearest.ts";
import { listDirectory, lstat, stat } from "../runtime/async-files.ts";
import { type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { some } from "../runtime/text.ts";
import { isNode, numberOf } from "./device-node.ts";
import { type GlobMatch, type GlobOptions, Globs } from "./globs.ts";
import { describeNumber, UNKNOWN } from "./hardware/describe.ts";
import { identify, type MatchedNode } from "./hardware/identify.ts";
import type { IdentityStore } from "./hardware/identity-store.ts";
import type { Roots } from "./hardware/sys-device.ts";
import { HungPaths } from "./hung-paths.ts";
import type { Source } from "./source.ts";

interface Match {
  readonly path: string;
  /** The path itself, or the nodes below it if it is a directory. */
  readonly nodes: readonly string[];
  /** The device number, such as `char/188:0`; absent for a directory. */
  readonly number?: string;
  readonly isLink?: boolean;
  /** Set for a match that is kept from an earlier scan. */
  readonly described?: MatchedNode;
}

/** The `paths` source: one device for each node, or directory of nodes, that a pattern matches. */
export function paths(
  patterns: readonly string[],
  spec: ResourceSpec,
  roots: Roots,
  identities: IdentityStore,
): Source {
  const globs = new Globs({ listsDirectories: true });
  // Virtual nodes can number thousands, and change only by being replaced. So one that no event names is not read again.
  const virtual = new Map<string, Match>();
  return {
    async scan(notice, changed) {
      if (!changed) virtual.clear();
      for (const path of changed ?? []) virtual.delete(path);
      const hung = new HungPaths();
      const finder = new NodeFinder(globs, notice, hung, virtual);
      const byPattern = await Promise.all(patterns.map((pattern) => finder.find(pattern)));
      const incomplete = spec.group === "all" && byPattern.some(({ length }) => length === 0);
      const matches = incomplete ? [] : byPattern.flat();

      const numbers = [...new Set(matches.filter(({ described }) => !described).flatMap(({ number }) => number ?? []))];
      const descriptions = new Map(
        await inBatches(
          numbers,
          async (number) => [number, await describeNumber(roots, number).catch(hung.skip)] as const,
        ),
      );
      // Two links to one piece of hardware, such as by-id and by-path, are one device.
      const found = new Map<string | undefined, MatchedNode>();
      for (const match of matches) {
        const { path, nodes, number, isLink, described } = match;
        if (described) {
          found.set(path, described);
          continue;
        }
        const description = number === undefined ? UNKNOWN : descriptions.get(number);
        const key = description?.location ? number : path;
        if (!description || found.has(key) || (description.location && !(await stat(path).catch(hung.skip)))) continue;
        const node: MatchedNode = {
          ...description,
          name: path.startsWith("/dev/") ? path.slice("/dev/".length) : path,
          nodes: nodes.map((node) => ({
            hostPath: node,
            containerPath: node,
            permissions: "rw",
            ...(number === undefined && { followsName: true }),
          })),
          // Saves reading each node again. A group's keys depend on all its nodes, so those are left to `Sources`.
          ...(number !== undefined &&
            spec.group === "none" && { hardware: [description.attributes.devpath ?? `/dev/${number}`] }),
        };
        found.set(key, node);
        const isVirtual = !description.location && description.attributes.devpath !== undefined;
        if (isVirtual && !isLink) virtual.set(path, { ...match, described: node });
      }
      const devices = await identify([...found.values()], spec, identities);
      const warnings = [globs, finder, hung].flatMap((part) => part.warnings());
      return { devices, warnings: [...new Set([...warnings, ...identities.save()])], doubt: globs.doubt ?? hung.doubt };
    },
    explain: async () =>
      (
        await Promise.all(patterns.flatMap((one) => [whyNoPath(one), whyNoNode(one)].map((why) => why.catch(() => []))))
      ).flat(),
  };
}

class NodeFinder {
  private readonly dangling: string[] = [];
  private readonly plainFiles: string[] = [];

  constructor(
    private readonly globs: Globs,
    private readonly notice: Notice,
    private readonly hung: HungPaths,
    private readonly known: ReadonlyMap<string, Match> = new Map(),
  ) {}

  async find(pattern: string): Promise<Match[]> {
    const expanded = await this.globs.expand(pattern, this.notice);
    const unknown = expanded.filter(({ path }) => !this.known.has(path));
    const read = new Map(await inBatches(unknown, async (one) => [one.path, await this.read(one)] as const));
    return expanded.map(({ path }) => this.known.get(path) ?? read.get(path)).filter((match) => match !== undefined);
  }

  warnings(): string[] {
    const [dangling, plainFiles] = [some(this.dangling.sort()), some(this.plainFiles.sort())];
    return [
      ...(dangling ? [`skipped, since the link leads nowhere: ${dangling}`] : []),
      ...(plainFiles ? [`skipped, since it is not a device file: ${plainFiles}`] : []),
    ];
  }

  private async read({ path, children = [] }: GlobMatch): Promise<Match | undefined> {
    const { stats, isLink } = (await this.follow(path).catch(this.hung.skip)) ?? {};
    if (stats && isNode(stats)) return { path, nodes: [path], number: numberOf(stats), isLink };
    if (stats && !stats.isDirectory()) this.plainFiles.push(path);
    // `/dev/snd` means the whole directory, but `/dev/input/*` does not mean `by-id` too.
    const inside = await inBatches(children, (child) => this.follow(child).catch(this.hung.skip));
    const nodes = children.filter((_, index) => isNode(inside[index]?.stats));
    return nodes.length > 0 ? { path, nodes } : undefined;
  }

  private async follow(path: string): Promise<{ stats?: Stats; isLink: boolean }> {
    const own = await lstat(path);
    if (!own?.isSymbolicLink()) return { stats: own, isLink: false };
    await this.notice.path(path);
    const target = await stat(path);
    if (!target) this.dangling.push(path);
    return { stats: target, isLink: true };
  }
}

/** Says why a pattern matches nothing, and what is nearest. */
export async function whyNoPath(pattern: string, options?: GlobOptions): Promise<string[]> {
  const globs = new Globs(options);
  for (const { path } of await globs.expand(pattern, noticeNothing)) if (await lstat(path)) return [];
  if (globs.warnings().length > 0) return [];
  let [directory, name] = [dirname(pattern), pattern];
  while (!(await stat(directory))) [directory, name] = [dirname(directory), directory];
  const missing = name.slice(directory.length).replace(/^\//, "");
  const guess = nearest(missing.replace(/[*?]|\[.*?\]/g, ""), await listDirectory(directory));
  return [`nothing matches ${pattern}: ${directory} has no ${missing}${guess ? `; the nearest is ${guess}` : ""}`];
}

/** Names the directories that a pattern matches, where it gives no device. */
async function whyNoNode(pattern: string): Promise<string[]> {
  const globs = new Globs({ listsDirectories: true });
  if ((await new NodeFinder(globs, noticeNothing, new HungPaths()).find(pattern)).length > 0) return [];
  const matches = await inBatches(await globs.expand(pattern, noticeNothing), async ({ path, children }) => {
    if (!(await stat(path))?.isDirectory()) return [];
    return children
      ? `${path} has no device file in it`
      : `${path} is a directory, which counts only if it is named outright`;
  });
  return matches.flat().slice(0, 3);
}
