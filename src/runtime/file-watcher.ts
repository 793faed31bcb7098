import { watch } from "node:fs";
import { join } from "node:path";
import { lstat, onRecovery } from "./async-files.ts";
import type { Cancel, Clock } from "./clock.ts";
import { isOutOfDescriptors } from "./descriptors.ts";
import { DirectoryWatches } from "./directory-watches.ts";
import { cannot, isDenied } from "./errors.ts";
import type { Problems } from "./problems.ts";
import { type Change, type Notice, WatchedPaths } from "./watched-paths.ts";

export type { Change, Notice };

const POLL_MS = 20_000;
const POLL_WITHOUT_EVENTS_MS = 500;
const BUN_DEDUPLICATION_MS = 3;

/** Watches nothing, for a single read. */
export const noticeNothing: Notice = { async path() {}, async content() {}, async entries() {} };

/** `polled` is true for the periodic call, which no file event caused. */
export type OnChange = (change: Change, polled?: boolean) => void;

export interface Watch {
  /** Runs `read`. Once that has settled, the paths that it gave to `notice` replace those of earlier reads. */
  track<T>(read: (notice: Notice) => T): T;
  close(): void;
}

interface Subscriber {
  readonly onChange: OnChange;
  /** Those of the last finished read, then those of the reads in progress, oldest first. */
  readonly reads: WatchedPaths[];
  finished?: WatchedPaths;
}

/**
 * The agent's one way to watch files. Paths may be absent, replaced or reached through links. Events are only hints:
 * every watch is also called when a hung path answers again, and on a slow poll, which speeds up without inotify.
 */
export class FileWatcher {
  private readonly subscribers = new Set<Subscriber>();
  /** An event is dispatched only to the subscribers that watch its directory. */
  private readonly subscribersByDirectory = new Map<string, Set<Subscriber>>();
  private readonly directories: DirectoryWatches;
  private readonly rechecks = new Set<string>();
  private cancelPoll?: Cancel;
  private cancelRecovery?: Cancel;
  private isPolling = false;

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
    watchDirectory: typeof watch = watch,
  ) {
    this.directories = new DirectoryWatches({
      watchDirectory,
      onEvent: (directory, event, name) => void this.onEvent(directory, event, name),
      onError: (directory, error) => this.fallBackToPolling(cannot(`watch ${directory} with inotify`, error)),
    });
  }

  watch(onChange: OnChange): Watch {
    const subscriber: Subscriber = { onChange, reads: [] };
    this.subscribers.add(subscriber);
    if (this.subscribers.size === 1) {
      this.schedulePoll();
      this.cancelRecovery = onRecovery(() => this.callAll());
    }
    return {
      track: (read) => (this.subscribers.has(subscriber) ? this.track(subscriber, read) : read(noticeNothing)),
      close: () => {
        this.subscribers.delete(subscriber);
        this.dropOldest(subscriber, subscriber.reads.length);
        if (this.subscribers.size > 0) return;
        this.cancelPoll?.();
        this.cancelRecovery?.();
      },
    };
  }

  private track<T>(subscriber: Subscriber, read: (notice: Notice) => T): T {
    const { reads, finished: previous } = subscriber;
    const { serial } = this.directories;
    const paths = this.startRead(subscriber);
    const finish = async (): Promise<void> => {
      const didNotWait = paths.pending.size > 0;
      if (didNotWait) await Promise.all(paths.pending);
      paths.finish();
      if (!reads.includes(paths)) return;
      subscriber.finished = paths;
      this.dropOldest(subscriber, reads.indexOf(paths));
      const isNew = (directory: string): boolean => this.directories.isNewerThan(directory, serial);
      if (didNotWait && (!paths.isCoveredBy(previous) || paths.interests.keys().some(isNew)))
        subscriber.onChange(undefined);
    };
    let result: T | undefined;
    try {
      result = read(paths);
      return result;
    } finally {
      Promise.resolve(result).then(finish, finish);
    }
  }

  /** Apart from `track`, because a closure made there would keep the previous read alive, and so every one before it. */
  private startRead(subscriber: Subscriber): WatchedPaths {
    const paths: WatchedPaths = new WatchedPaths(async (directory) => {
      if (!subscriber.reads.includes(paths)) return;
      const watching = this.subscribersByDirectory.get(directory.path) ?? new Set();
      this.subscribersByDirectory.set(directory.path, watching.add(subscriber));
      await this.directories.add(directory);
    });
    subscriber.reads.push(paths);
    return paths;
  }

  private dropOldest(subscriber: Subscriber, count: number): void {
    for (const dropped of subscriber.reads.splice(0, count)) {
      for (const directory of dropped.interests.keys()) {
        if (subscriber.reads.some(({ interests }) => interests.has(directory))) continue;
        const watching = this.subscribersByDirectory.get(directory);
        if (!watching?.delete(subscriber) || watching.size > 0) continue;
        this.subscribersByDirectory.delete(directory);
        this.directories.remove(directory);
      }
    }
  }

  /**
   * Bun drops a quick second event for a file, such as a creation after a deletion. So the file is looked at before
   * the subscribers read it, and again shortly after.
   */
  private async onEvent(directory: string, event: string, name: string | null): Promise<void> {
    const path = join(directory, name ?? "");
    // Drops the watch on a replaced directory. The new one can get the same inode number, and would look unchanged.
    if (event === "rename" && name !== null) this.directories.remove(path);

    const changes = [...(this.subscribersByDirectory.get(directory) ?? [])].flatMap((subscriber) => {
      const found = subscriber.reads.map((paths) => paths.changeFor(directory, event, name));
      const relevant = found.filter((change) => change !== false);
      return relevant.length > 0 ? { subscriber, change: relevant.includes(undefined) ? undefined : relevant[0] } : [];
    });
    if (changes.length > 0 && name !== null && !this.rechecks.has(path)) {
      this.rechecks.add(path);
      const before = await versionOf(path);
      setTimeout(async () => {
        this.rechecks.delete(path);
        if ((await versionOf(path)) !== before) await this.onEvent(directory, "rename", name);
      }, BUN_DEDUPLICATION_MS);
    }
    for (const { subscriber, change } of changes) if (this.subscribers.has(subscriber)) subscriber.onChange(change);
  }

  private fallBackToPolling(error: Error): void {
    if (this.isPolling) return;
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
      if (this.isPolling && !this.directories.anyFailed) {
        this.isPolling = false;
        this.problems.set("inotify", undefined, []);
      }
      this.schedulePoll();
      this.callAll(true);
    });
  }

  private callAll(polled?: boolean): void {
    for (const { onChange } of [...this.subscribers]) onChange(undefined, polled);
  }
}

async function versionOf(path: string): Promise<string> {
  const stats = await lstat(path).catch(() => undefined);
  return `${stats?.ino}:${stats?.isDirectory() ? stats.birthtimeMs : stats?.ctimeMs}:${stats?.size}`;
}
