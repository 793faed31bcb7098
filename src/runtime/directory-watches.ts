import type { FSWatcher, watch } from "node:fs";
import { ensureAnswers } from "./async-files.ts";
import { isMissing } from "./errors.ts";
import type { Resolved } from "./resolver.ts";

export interface DirectoryWatchesOptions {
  readonly watchDirectory: typeof watch;
  readonly onEvent: (directory: string, event: string, name: string | null) => void;
  readonly onError: (directory: string, error: unknown) => void;
}

interface Entry {
  readonly identity: string;
  starting?: Promise<void>;
  watcher?: FSWatcher;
  failed?: boolean;
  /** The value of `DirectoryWatches.serial` from which its events are reported. */
  since?: number;
}

/** One inotify watch for each directory, replaced when the directory is. */
export class DirectoryWatches {
  /** Counts the watches that have been made. */
  serial = 0;
  private readonly entries = new Map<string, Entry>();

  constructor(private readonly options: DirectoryWatchesOptions) {}

  get anyFailed(): boolean {
    return this.entries.values().some(({ failed }) => failed);
  }

  /** Resolves once the directory is watched, or cannot be. It tries again at each call after a failure. */
  async add({ path, stats }: Resolved): Promise<void> {
    const identity = `${stats.dev}:${stats.ino}:${stats.birthtimeMs}`;
    const known = this.entries.get(path);
    if (known?.identity === identity && (known.watcher || known.starting)) return known.starting;
    this.remove(path);
    if (!stats.isDirectory()) return;
    const entry: Entry = { identity, failed: known?.failed };
    this.entries.set(path, entry);
    entry.starting = this.start(path, entry);
    return entry.starting;
  }

  remove(directory: string): void {
    this.entries.get(directory)?.watcher?.close();
    this.entries.delete(directory);
  }

  isNewerThan(directory: string, serial: number): boolean {
    return (this.entries.get(directory)?.since ?? 0) > serial;
  }

  private async start(directory: string, entry: Entry): Promise<void> {
    const { watchDirectory, onEvent, onError } = this.options;
    // Adding a watch is synchronous, and would hang on a dead mount.
    const answers = await ensureAnswers(directory).then(
      () => true,
      () => false,
    );
    entry.starting = undefined;
    if (this.entries.get(directory) !== entry) return;
    if (!answers) return this.remove(directory);
    try {
      entry.watcher = watchDirectory(directory, (event, name) => onEvent(directory, event, name));
      entry.watcher.on("error", () => this.remove(directory));
      [entry.since, entry.failed] = [++this.serial, false];
    } catch (error) {
      if (isMissing(error)) return this.remove(directory);
      entry.failed = true;
      onError(directory, error);
    }
  }
}
