import type { Cancel, Clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
import { Semaphore } from "../runtime/semaphore.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import type { Config } from "./config.ts";
import type { ConfigOrigin } from "./origin.ts";
import { errorOf, type FileRead, type Selection, selectConfig } from "./selection.ts";

/** A half-written file can parse as a shorter config, so a reload waits until no write has come for this long. */
const DEBOUNCE_MS = 250;
const BROKEN_VENDOR_POLL_MS = 2000;

export interface ReloaderOptions {
  readonly origin: ConfigOrigin;
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly problems: Problems;
  readonly onConfig: (config: Config) => Promise<void>;
}

/** Watches the config files, applies and stores their good edits, and reports the broken ones. */
export class Reloader {
  private readonly watch: Watch;
  /** That of the first config, since a change of it takes a restart. */
  private readonly stateDirectory: string;
  private readonly mutex = new Semaphore(1);
  /** The texts that are known to be on disk. */
  private stored?: Selection["lastGood"];
  private closed = false;
  private cancelReload?: Cancel;

  constructor(
    private applied: Selection,
    private readonly options: ReloaderOptions,
  ) {
    this.stateDirectory = applied.config.directories.state;
    this.watch = options.files.watch((_, polled) => (polled ? void this.poll() : this.scheduleReload(DEBOUNCE_MS)));
    this.report();
    void this.poll();
  }

  /** Applies the files that are good now, and returns what is wrong with the others. It never rejects. */
  reload(cause: "asked" | "changed"): Promise<InputError | undefined> {
    return this.mutex.run(async () => {
      try {
        const next = selectConfig(await this.read(), this.applied.lastGood, { acceptEmptied: cause === "asked" });
        const isSame = Bun.deepEquals([next.lastGood, next.config], [this.applied.lastGood, this.applied.config]);
        if (this.closed) return undefined;
        if (!isSame) await this.options.onConfig(next.config);
        this.applied = next;
      } catch (error) {
        this.report([{ error: messageOf(error), consequence: "the last good config stays in use" }]);
        return new InputError(messageOf(error));
      }
      this.report();
      await this.store();
      return errorOf(this.applied);
    });
  }

  close(): void {
    this.closed = true;
    this.cancelReload?.();
    this.watch.close();
  }

  private read(): Promise<FileRead[]> {
    return this.watch.track((notice) => this.options.origin.read(notice, this.applied.lastGood));
  }

  private async poll(): Promise<void> {
    void this.store();
    if (this.options.origin.isVendorMode) return;
    if (!Bun.deepEquals(await this.read(), this.applied.files)) this.scheduleReload(DEBOUNCE_MS);
  }

  private report(broken = this.applied.broken): void {
    const { problems, origin } = this.options;
    const lines = broken.flatMap(({ error, consequence }) =>
      error.split("\n").map((line) => `${consequence}: ${line}`),
    );
    problems.set("config", undefined, [...new Set(lines)]);
    problems.set("translation", undefined, origin.warnings ?? []);
    if (!origin.isVendorMode) return;
    if (broken.length > 0) this.scheduleReload(BROKEN_VENDOR_POLL_MS);
    else this.cancelReload?.();
  }

  /** A failed write is tried again at the watcher's next poll. */
  private readonly store: () => Promise<void> = sharedCall(async () => {
    const { problems, origin } = this.options;
    const { lastGood } = this.applied;
    if (Bun.deepEquals(lastGood, this.stored)) return;
    try {
      this.stored = undefined;
      await origin.store.save(this.stateDirectory, lastGood);
      this.stored = lastGood;
      problems.set("last-good-config", undefined, []);
    } catch (error) {
      problems.set("last-good-config", undefined, [
        `${messageOf(error)}; a restart could not fall back on this config`,
      ]);
    }
  });

  private scheduleReload(delayMs: number): void {
    this.cancelReload?.();
    if (!this.closed) this.cancelReload = this.options.clock.after(delayMs, () => void this.reload("changed"));
  }
}
