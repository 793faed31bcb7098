import { type FSWatcher, watch } from "node:fs";
import { dirname, join } from "node:path";
import type { Cancel, Clock } from "./clock.ts";
import { cannot, isDenied, isMissing } from "./errors.ts";
import type { Problems } from "./problems.ts";
import { createResolver, peek } from "./resolver.ts";

const POLL_MS = 20_000;
const POLL_WITHOUT_EVENTS_MS = 500;
const BUN_DEDUPLICATION_MS = 3;

/** How a reader says what it is about to read. Saying so first is what keeps a change from slipping by. */
export interface Notice {
  /** The path appearing, going or being replaced, and likewise each directory and link on the way to it. */
  path(path: string): void;
  /** As `path`, and writes to the file too. */
  content(path: string): void;
  /** As `path` for the directory, and entries in it appearing or going. */
  entries(directory: string, accepts?: (name: string) => boolean): void;
}

/** For reading once. */
export const noticeNothing: Notice = { path() {}, content() {}, entries() {} };

/** The changed entry of a directory given to `Notice.entries`; undefined means that anything may have changed. */
export type Change = { readonly directory: string; readonly name: string } | undefined;

/** `polled` is set where nothing is known to have happened. */
export type OnChange = (change: Change, polled?: boolean) => void;

export interface Watch {
  /** Runs `read`, and from then on watches what it noticed before its first await, in place of what the previous one did. */
  track<T>(read: (notice: Notice) => T): T;
  close(): void;
}

/** What one watch cares about in one real directory. */
interface Interest {
  readonly steps: Set<string>;
  readonly contents: Set<string>;
  readonly listings: { readonly directory: string; readonly accepts: (name: string) => boolean }[];
}

interface Subscriber {
  readonly onChange: OnChange;
  interests: Map<string, Interest>;
}

/**
 * The agent's one way to watch files. Paths may be absent, replaced or reached through links. Events are only hints:
 * every watch is also called on a slow poll, which quickens when the kernel has no inotify watch to give.
 */
export class FileWatcher {
  private readonly subscribers = new Set<Subscriber>();
  /** The subscribers with an interest in each directory, so that an event costs the others nothing. */
  private readonly audiences = new Map<string, Set<Subscriber>>();
  private readonly directories = new Map<string, { readonly identity: string; readonly watcher?: FSWatcher }>();
  private readonly secondLooks = new Set<string>();
  private cancelPoll?: Cancel;
  private blind = false;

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
      const interest: Interest = { steps: new Set(), contents: new Set(), listings: [] };
      interests.set(directory, interest);
      this.audiences.set(directory, (this.audiences.get(directory) ?? new Set()).add(subscriber));
      this.subscribe(directory);
      return interest;
    };
    const resolve = createResolver((directory, name) => interestIn(directory).steps.add(name));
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
    const stats = peek(directory);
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
      if (!this.blind) this.goBlind(cannot(`watch ${directory} with inotify`, error));
    }
  }

  private unsubscribe(directory: string): void {
    this.directories.get(directory)?.watcher?.close();
    this.directories.delete(directory);
  }

  private release(subscriber: Subscriber, directories: Iterable<string>): void {
    for (const directory of directories) {
      const audience = this.audiences.get(directory);
      if (!audience?.delete(subscriber) || audience.size > 0) continue;
      this.audiences.delete(directory);
      this.unsubscribe(directory);
    }
  }

  private dispatch(directory: string, event: string, name: string | null): void {
    const path = join(directory, name ?? "");
    // A directory made anew can get the old one's inode number, so its watch is not trusted past this event.
    const replaced = event === "rename" && name !== null && this.directories.has(path);
    if (replaced) this.unsubscribe(path);

    for (const subscriber of [...(this.audiences.get(directory) ?? [])]) {
      const interest = subscriber.interests.get(directory);
      if (!interest) continue;
      const onChange = (change: Change): void => {
        if (name !== null) this.lookAgain(directory, name);
        subscriber.onChange(change);
      };
      if (name === null || interest.contents.has(path)) onChange(undefined);
      else if (event !== "rename") continue;
      else if (interest.steps.has(name)) onChange(undefined);
      else {
        const listing = interest.listings.find(({ accepts }) => accepts(name));
        if (listing) onChange({ directory: listing.directory, name });
      }
    }
  }

  /** Bun drops an event that repeats the last within a moment, such as a file's creation right after its deletion. */
  private lookAgain(directory: string, name: string): void {
    const path = join(directory, name);
    if (this.secondLooks.has(path)) return;
    this.secondLooks.add(path);
    const before = versionOf(path);
    setTimeout(() => {
      this.secondLooks.delete(path);
      if (versionOf(path) !== before) this.dispatch(directory, "rename", name);
    }, BUN_DEDUPLICATION_MS);
  }

  private goBlind(error: Error): void {
    this.blind = true;
    const advice = isDenied(error) ? "" : " (raise fs.inotify.max_user_instances or max_user_watches)";
    this.problems.set("inotify", undefined, [
      `${error.message}; polling every ${POLL_WITHOUT_EVENTS_MS} ms instead${advice}`,
    ]);
    this.schedulePoll();
  }

  private schedulePoll(): void {
    this.cancelPoll?.();
    this.cancelPoll = this.clock.after(this.blind ? POLL_WITHOUT_EVENTS_MS : POLL_MS, () => {
      if (this.blind && [...this.directories.values()].every(({ watcher }) => watcher)) {
        this.blind = false;
        this.problems.set("inotify", undefined, []);
      }
      this.schedulePoll();
      for (const { onChange } of [...this.subscribers]) onChange(undefined, true);
    });
  }
}

function versionOf(path: string): string {
  const stats = peek(path);
  return `${stats?.ino}:${stats?.isDirectory() ? stats.birthtimeMs : stats?.ctimeMs}:${stats?.size}`;
}
