import { type FSWatcher, watch } from "node:fs";
import { dirname, join } from "node:path";
import type { Cancel, Clock } from "./clock.ts";
import { isOutOfDescriptors } from "./descriptors.ts";
import { cannot, isDenied, isMissing } from "./errors.ts";
import type { Problems } from "./problems.ts";
import { createResolver, tryLstat } from "./resolver.ts";

const POLL_MS = 20_000;
const POLL_WITHOUT_EVENTS_MS = 500;
const BUN_DEDUPLICATION_MS = 3;

/** Registers the paths to watch. Call it before reading a path, so that no change between the two is missed. */
export interface Notice {
  /** Watches for the path, or any directory or link on the way to it, being created, removed or replaced. */
  path(path: string): void;
  /** Like `path`, and also watches for writes to the file. */
  content(path: string): void;
  /** Like `path`, and also watches for entries being created in the directory or removed from it. */
  entries(directory: string, accepts?: (name: string) => boolean): void;
}

/** Watches nothing, for a single read. */
export const noticeNothing: Notice = { path() {}, content() {}, entries() {} };

/** The changed entry of a directory given to `Notice.entries`; undefined means that anything may have changed. */
export type Change = { readonly directory: string; readonly name: string } | undefined;

/** `polled` is true for the periodic call, which no file event caused. */
export type OnChange = (change: Change, polled?: boolean) => void;

export interface Watch {
  /** Runs `read`, and replaces the watched paths with those that it gives to `notice` before its first await. */
  track<T>(read: (notice: Notice) => T): T;
  close(): void;
}

/** The entries of one resolved directory that a subscriber watches. */
interface Interest {
  readonly pathComponents: Set<string>;
  readonly contents: Set<string>;
  readonly listings: { readonly directory: string; readonly accepts: (name: string) => boolean }[];
}

interface Subscriber {
  readonly onChange: OnChange;
  interests: Map<string, Interest>;
}

/**
 * The agent's one way to watch files. Paths may be absent, replaced or reached through links. Events are only hints:
 * every watch is also called on a slow poll, which speeds up when inotify is unavailable.
 */
export class FileWatcher {
  private readonly subscribers = new Set<Subscriber>();
  /** An event is dispatched only to the subscribers that watch its directory. */
  private readonly subscribersByDirectory = new Map<string, Set<Subscriber>>();
  private readonly directories = new Map<string, { readonly identity: string; readonly watcher?: FSWatcher }>();
  private readonly rechecks = new Set<string>();
  private cancelPoll?: Cancel;
  private isPolling = false;

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
    private readonly watchDirectory: typeof watch = watch,
  ) {}

  watch(onChange: OnChange): Watch {
    const subscriber: Subscriber = { onChange, interests: new Map() };
    this.subscribers.add(subscriber);
    if (this.subscribers.size === 1) this.schedulePoll();
    return {
      track: (read) => {
        if (!this.subscribers.has(subscriber)) return read(noticeNothing);
        const previous = subscriber.interests;
        subscriber.interests = new Map();
        try {
          return read(this.noticeFor(subscriber));
        } finally {
          this.release(
            subscriber,
            previous.keys().filter((directory) => !subscriber.interests.has(directory)),
          );
        }
      },
      close: () => {
        this.subscribers.delete(subscriber);
        this.release(subscriber, subscriber.interests.keys());
        if (this.subscribers.size === 0) this.cancelPoll?.();
      },
    };
  }

  private noticeFor(subscriber: Subscriber): Notice {
    const { interests } = subscriber;
    const interestIn = (directory: string): Interest => {
      const known = interests.get(directory);
      if (known) return known;
      const interest: Interest = { pathComponents: new Set(), contents: new Set(), listings: [] };
      interests.set(directory, interest);
      this.subscribersByDirectory.set(
        directory,
        (this.subscribersByDirectory.get(directory) ?? new Set()).add(subscriber),
      );
      this.subscribe(directory);
      return interest;
    };
    const resolve = createResolver((directory, name) => interestIn(directory).pathComponents.add(name));
    return {
      path: (path) => void resolve(path),
      content(path) {
        const file = resolve(path);
        if (file) interestIn(dirname(file)).contents.add(file);
      },
      entries(directory, accepts = () => true) {
        const real = resolve(directory);
        if (real) interestIn(real).listings.push({ directory, accepts });
      },
    };
  }

  private subscribe(directory: string): void {
    const stats = tryLstat(directory);
    const identity = `${stats?.dev}:${stats?.ino}:${stats?.birthtimeMs}`;
    const known = this.directories.get(directory);
    if (known?.watcher && known.identity === identity) return;
    this.unsubscribe(directory);
    if (!stats?.isDirectory()) return;
    try {
      const watcher = this.watchDirectory(directory, (event, name) => this.dispatch(directory, event, name));
      watcher.on("error", () => this.unsubscribe(directory));
      this.directories.set(directory, { identity, watcher });
    } catch (error) {
      if (isMissing(error)) return;
      this.directories.set(directory, { identity });
      if (!this.isPolling) this.fallBackToPolling(cannot(`watch ${directory} with inotify`, error));
    }
  }

  private unsubscribe(directory: string): void {
    this.directories.get(directory)?.watcher?.close();
    this.directories.delete(directory);
  }

  private release(subscriber: Subscriber, directories: Iterable<string>): void {
    for (const directory of directories) {
      const watching = this.subscribersByDirectory.get(directory);
      if (!watching?.delete(subscriber) || watching.size > 0) continue;
      this.subscribersByDirectory.delete(directory);
      this.unsubscribe(directory);
    }
  }

  private dispatch(directory: string, event: string, name: string | null): void {
    const path = join(directory, name ?? "");
    // Drops the watch on a replaced directory. The new one can get the same inode number, and would look unchanged.
    const replaced = event === "rename" && name !== null && this.directories.has(path);
    if (replaced) this.unsubscribe(path);

    for (const subscriber of [...(this.subscribersByDirectory.get(directory) ?? [])]) {
      const interest = subscriber.interests.get(directory);
      if (!interest) continue;
      const onChange = (change: Change): void => {
        if (name !== null) this.recheck(directory, name);
        subscriber.onChange(change);
      };
      if (name === null || interest.contents.has(path)) onChange(undefined);
      else if (event !== "rename") continue;
      else if (interest.pathComponents.has(name)) onChange(undefined);
      else {
        const listing = interest.listings.find(({ accepts }) => accepts(name));
        if (listing) onChange({ directory: listing.directory, name });
      }
    }
  }

  /** Checks the file again shortly after an event. Bun drops a quick second event, such as a creation after a deletion. */
  private recheck(directory: string, name: string): void {
    const path = join(directory, name);
    if (this.rechecks.has(path)) return;
    this.rechecks.add(path);
    const before = versionOf(path);
    setTimeout(() => {
      this.rechecks.delete(path);
      if (versionOf(path) !== before) this.dispatch(directory, "rename", name);
    }, BUN_DEDUPLICATION_MS);
  }

  private fallBackToPolling(error: Error): void {
    this.isPolling = true;
    const limit = isOutOfDescriptors()
      ? "LimitNOFILE= in the unit"
      : "fs.inotify.max_user_instances or max_user_watches";
    const advice = isDenied(error) ? "" : ` (raise ${limit})`;
    this.problems.set("inotify", undefined, [
      `${error.message}; polling every ${POLL_WITHOUT_EVENTS_MS} ms instead${advice}`,
    ]);
    this.schedulePoll();
  }

  private schedulePoll(): void {
    this.cancelPoll?.();
    this.cancelPoll = this.clock.after(this.isPolling ? POLL_WITHOUT_EVENTS_MS : POLL_MS, () => {
      if (this.isPolling && [...this.directories.values()].every(({ watcher }) => watcher)) {
        this.isPolling = false;
        this.problems.set("inotify", undefined, []);
      }
      this.schedulePoll();
      for (const { onChange } of [...this.subscribers]) onChange(undefined, true);
    });
  }
}

function versionOf(path: string): string {
  const stats = tryLstat(path);
  return `${stats?.ino}:${stats?.isDirectory() ? stats.birthtimeMs : stats?.ctimeMs}:${stats?.size}`;
}
