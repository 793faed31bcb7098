import type { Cancel, Clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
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
  readonly onConfig: (config: Config) => void;
}

/** Watches the config files, applies and stores their good edits, and reports the broken ones. */
export class Reloader {
  private readonly watch: Watch;
  /** That of the first config, since a change of it takes a restart. */
  private readonly stateDirectory: string;
  private isStored = false;
  private cancelReload?: Cancel;

  constructor(
    private applied: Selection,
    private readonly options: ReloaderOptions,
  ) {
    this.stateDirectory = applied.config.directories.state;
    this.watch = options.files.watch((_, polled) => {
      if (!polled || this.hasChanged()) this.scheduleReload(DEBOUNCE_MS);
      this.store();
    });
    this.report();
    this.store();
    if (this.hasChanged()) this.scheduleReload(DEBOUNCE_MS);
  }

  /** Applies the files that are good now, and returns what is wrong with the others. */
  reload(cause: "asked" | "changed"): InputError | undefined {
    try {
      const next = selectConfig(this.read(), this.applied.lastGood, { acceptEmptied: cause === "asked" });
      const hasNewText = !Bun.deepEquals(next.lastGood, this.applied.lastGood);
      if (hasNewText || !Bun.deepEquals(next.config, this.applied.config)) this.options.onConfig(next.config);
      this.applied = next;
      if (hasNewText) this.isStored = false;
    } catch (error) {
      this.report([{ error: messageOf(error), consequence: "the last good config stays in use" }]);
      return new InputError(messageOf(error));
    }
    this.report();
    this.store();
    return errorOf(this.applied);
  }

  close(): void {
    this.cancelReload?.();
    this.watch.close();
  }

  private read(): FileRead[] {
    return this.watch.track((notice) => this.options.origin.read(notice, this.applied.lastGood));
  }

  private hasChanged(): boolean {
    return !this.options.origin.isVendorMode && !Bun.deepEquals(this.read(), this.applied.files);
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
  private store(): void {
    if (this.isStored) return;
    const { problems, origin } = this.options;
    try {
      origin.store.save(this.stateDirectory, this.applied.lastGood);
      this.isStored = true;
      problems.set("last-good-config", undefined, []);
    } catch (error) {
      problems.set("last-good-config", undefined, [
        `${messageOf(error)}; a restart could not fall back on this config`,
      ]);
    }
  }

  private scheduleReload(delayMs: number): void {
    this.cancelReload?.();
    this.cancelReload = this.options.clock.after(delayMs, () => this.reload("changed"));
  }
}
