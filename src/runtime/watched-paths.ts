import { basename, dirname } from "node:path";
import { createResolver, type Resolved } from "./resolver.ts";

/**
 * Registers the paths to watch. Await it before reading a path, so that no change between the two is missed. It never
 * rejects. A synchronous reader cannot wait, and is called once more instead when a new path has come under watch.
 */
export interface Notice {
  /** Watches for the path, or any directory or link on the way to it, being created, removed or replaced. */
  path(path: string): Promise<void>;
  /** Like `path`, and also watches for writes to the file. */
  content(path: string): Promise<void>;
  /** Like `path`, and also watches for entries being created in the directory or removed from it. */
  entries(directory: string, accepts?: (name: string) => boolean): Promise<void>;
}

/** The changed entry of a directory given to `Notice.entries`; undefined means that anything may have changed. */
export type Change = { readonly directory: string; readonly name: string } | undefined;

/** The entries of one resolved directory that are watched. */
interface Interest {
  readonly watched: Promise<void>;
  readonly pathComponents: Set<string>;
  readonly contents: Set<string>;
  readonly listings: { readonly directory: string; readonly accepts: (name: string) => boolean }[];
}

/** The paths that one read has asked to watch, by the directory whose events show a change of them. */
export class WatchedPaths implements Notice {
  readonly interests = new Map<string, Interest>();
  /** The calls of `Notice` that have not finished. */
  readonly pending = new Set<Promise<void>>();
  private resolve?: ReturnType<typeof createResolver>;

  constructor(private readonly watchDirectory: (directory: Resolved) => Promise<void>) {}

  path(path: string): Promise<void> {
    return this.follow(path, () => {});
  }

  content(path: string): Promise<void> {
    return this.follow(path, (file) => void this.interests.get(dirname(file.path))?.contents.add(basename(file.path)));
  }

  entries(directory: string, accepts: (name: string) => boolean = () => true): Promise<void> {
    return this.follow(directory, (real) => {
      const interest = this.interestIn(real);
      interest.listings.push({ directory, accepts });
      return interest.watched;
    });
  }

  /** Frees the resolver's cache, once the read is over. */
  finish(): void {
    this.resolve = undefined;
  }

  /** What an inotify event means to this reader, or false if it means nothing. */
  changeFor(directory: string, event: string, name: string | null): Change | false {
    const interest = this.interests.get(directory);
    if (!interest) return false;
    if (name === null || interest.contents.has(name)) return undefined;
    if (event !== "rename") return false;
    if (interest.pathComponents.has(name)) return undefined;
    const [listing, ...others] = interest.listings.filter(({ accepts }) => accepts(name));
    if (!listing) return false;
    // Through links, one directory can have several paths, and the entry has then changed under each.
    if (others.some((other) => other.directory !== listing.directory)) return undefined;
    return { directory: listing.directory, name };
  }

  isCoveredBy(other: WatchedPaths | undefined): boolean {
    return this.interests.entries().every(([directory, { pathComponents, contents, listings }]) => {
      const theirs = other?.interests.get(directory);
      if (!theirs || listings.length > theirs.listings.length) return false;
      return pathComponents.isSubsetOf(theirs.pathComponents) && contents.isSubsetOf(theirs.contents);
    });
  }

  private follow(path: string, then: (found: Resolved) => void | Promise<void>): Promise<void> {
    this.resolve ??= createResolver((directory, name) => {
      const interest = this.interestIn(directory);
      interest.pathComponents.add(name);
      return interest.watched;
    });
    const done = this.resolve(path).then(async (found) => {
      if (found) await then(found);
      this.pending.delete(done);
    });
    this.pending.add(done);
    return done;
  }

  private interestIn(directory: Resolved): Interest {
    const interest = this.interests.get(directory.path) ?? {
      watched: this.watchDirectory(directory),
      pathComponents: new Set(),
      contents: new Set(),
      listings: [],
    };
    this.interests.set(directory.path, interest);
    return interest;
  }
}
