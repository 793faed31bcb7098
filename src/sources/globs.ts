import type { Dirent } from "node:fs";
import { basename, join } from "node:path";
import { listEntries, lstat, stat } from "../runtime/async-files.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { some } from "../runtime/text.ts";
import { HungPaths } from "./hung-paths.ts";
import type { Scan } from "./source.ts";

/** What one pattern may cost. Each directory takes an inotify watch, and each match a few system calls at every scan. */
const LIMITS = { directories: 1000, entries: 100_000, matches: 20_000 };

type Accepts = (name: string) => boolean;

export interface GlobOptions {
  /** Compiles one segment of a pattern. The default is a shell's syntax. */
  readonly compile?: (segment: string) => Accepts;
  /** Whether to list a matched directory whose name is not a glob. */
  readonly listsDirectories?: boolean;
}

export interface GlobMatch {
  readonly path: string;
  /** The files below it, with `listsDirectories`. */
  readonly children?: readonly string[];
}

class GlobLimitError extends Error {}

export function isGlob(pattern: string): boolean {
  return /[*?[{\\]/.test(pattern);
}

/** Expands one source's patterns, within limits. */
export class Globs {
  private readonly lastMatches = new Map<string, readonly GlobMatch[]>();
  private readonly lastOmissions = new Map<string, Pick<Scan, "warnings" | "doubt">>();

  constructor(private readonly options: GlobOptions = {}) {}

  /**
   * Expands a pattern without resolving symlinks. Every directory that it reads is given to `notice`, so a new match at
   * any level causes a scan. A literal segment is kept whether or not it exists. A pattern that has grown past a limit
   * keeps its earlier matches, so that those devices are still followed. One that has none throws.
   */
  async expand(pattern: string, notice: Notice): Promise<readonly GlobMatch[]> {
    try {
      const walk = new Walk(pattern, notice, this.options);
      const matches = await walk.run();
      this.lastMatches.set(pattern, matches);
      this.lastOmissions.set(pattern, { warnings: walk.warnings(), doubt: walk.hung.doubt });
      return matches;
    } catch (error) {
      const earlier = this.lastMatches.get(pattern);
      if (!(error instanceof GlobLimitError) || !earlier) throw error;
      const warning = `${error.message}; only its earlier matches are followed`;
      this.lastOmissions.set(pattern, { warnings: [warning], doubt: error.message });
      await inBatches(
        earlier.flatMap(({ path, children }) => children ?? path),
        (path) => notice.path(path),
      );
      return earlier;
    }
  }

  /** What the last expansion of each pattern left out. */
  warnings(): string[] {
    return [...new Set(this.lastOmissions.values().flatMap(({ warnings }) => warnings))];
  }

  get doubt(): string | undefined {
    return this.lastOmissions.values().find(({ doubt }) => doubt)?.doubt;
  }
}

/** One expansion of one pattern. It counts directories before it enters them, so a refusal is quick. */
class Walk {
  readonly hung = new HungPaths();
  private readonly used = { directories: 0, entries: 0, matches: 0 };
  private readonly misencoded: string[] = [];

  constructor(
    private readonly pattern: string,
    private readonly notice: Notice,
    private readonly options: GlobOptions,
  ) {}

  async run(): Promise<GlobMatch[]> {
    const { compile = compileSegment, listsDirectories } = this.options;
    const segments = this.pattern.split("/").filter(Boolean);
    let paths = ["/"];
    for (const [index, segment] of segments.entries()) {
      if (isGlob(segment)) {
        const [accepts, kind] = [compile(segment), index < segments.length - 1 ? "directories" : "matches"] as const;
        paths = (await inBatches(paths, (directory) => this.list(directory, kind, accepts))).flat();
      } else paths = paths.map((directory) => join(directory, segment));
    }
    if (!listsDirectories || isGlob(segments.at(-1) ?? "")) return paths.map((path) => ({ path }));
    return inBatches(paths, async (path) => {
      await this.notice.path(path);
      const stats = await stat(path).catch(this.hung.skip);
      return stats?.isDirectory() ? { path, children: await this.listBelow(path) } : { path };
    });
  }

  warnings(): string[] {
    const misencoded =
      this.misencoded.length > 0 ? [`skipped, since its name is not UTF-8: ${some(this.misencoded.sort())}`] : [];
    return [...misencoded, ...this.hung.warnings()];
  }

  /** Links to directories are not entered, and neither are udev's directories of links, such as `by-path`. */
  private async listBelow(directory: string): Promise<string[]> {
    const below = await inBatches(await this.list(directory, "matches", () => true), async (path) => {
      if (!(await lstat(path).catch(this.hung.skip))?.isDirectory()) return [path];
      this.count("directories", 1);
      return basename(path).startsWith("by-") ? [] : this.listBelow(path);
    });
    return below.flat();
  }

  private async list(directory: string, kind: "directories" | "matches", accepts: Accepts): Promise<string[]> {
    await this.notice.entries(directory, accepts);
    const entries = (await listEntries(directory).catch(this.hung.skip)) ?? [];
    this.count("entries", entries.length);
    const names = (kind === "matches" ? entries : entries.filter(mayBeDirectory))
      .map(({ name }) => name)
      .filter(accepts);
    this.count(kind, names.length);
    const [prefix, paths] = [join(directory, "/"), [] as string[]];
    for (const name of names.sort()) {
      const path = prefix + name;
      // Bytes that are not UTF-8 are read as U+FFFD, which names another file. Kubelet's API could not carry them.
      if (name.includes("\uFFFD") && !(await lstat(path).catch(this.hung.skip))) this.misencoded.push(path);
      else paths.push(path);
    }
    return paths;
  }

  private count(kind: keyof typeof LIMITS, amount: number): void {
    this.used[kind] += amount;
    if (this.used[kind] <= LIMITS[kind]) return;
    throw new GlobLimitError(`the pattern ${this.pattern} is too wide: it passes the limit of ${LIMITS[kind]} ${kind}`);
  }
}

/** True also for a link, and where the file system does not give the type. */
function mayBeDirectory(entry: Dirent): boolean {
  return !(entry.isFile() || entry.isCharacterDevice() || entry.isBlockDevice());
}

/** Matches as a shell does: a wildcard does not match a leading dot. */
function compileSegment(segment: string): Accepts {
  const glob = new Bun.Glob(segment.replace(/^!/, "\\!"));
  return (name) => (!name.startsWith(".") || segment.startsWith(".")) && glob.match(name);
}
