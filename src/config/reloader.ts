import type { Cancel, Clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { type FileWatcher, type Notice, noticeNothing, type Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Config, type ConfigText, parseConfig } from "./config.ts";

/** A half-written file can parse as a shorter config, so a reload waits until no write has come for this long. */
const DEBOUNCE_MS = 250;

/** Where a config comes from: our own files, or a vendor's settings. */
export interface ConfigOrigin {
  read(notice: Notice): ConfigText[];
  /** If set, the files are watched. Otherwise the config is read again only on request. */
  readonly mainFile?: string;
  /** The warnings of the last read. */
  readonly warnings?: readonly string[];
}

export interface ReloaderOptions {
  readonly origin: ConfigOrigin;
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly problems: Problems;
  readonly onConfig: (config: Config) => void;
}

/** Watches the config files and applies changes. A broken edit is reported, and the last good config stays in use. */
export class Reloader {
  private readonly watch?: Watch;
  private cancelReload?: Cancel;

  constructor(
    private applied: readonly ConfigText[],
    private readonly options: ReloaderOptions,
  ) {
    options.problems.set("translation", undefined, options.origin.warnings ?? []);
    if (!options.origin.mainFile) return;
    this.watch = options.files.watch((_, polled) => (polled && this.isUnchanged() ? undefined : this.scheduleReload()));
    if (!this.isUnchanged()) this.scheduleReload();
  }

  /** Applies the files as they are now, or returns what is wrong with them. */
  reload(cause: "asked" | "changed"): InputError | undefined {
    const { problems, onConfig, origin } = this.options;
    try {
      const texts = this.read();
      if (!Bun.deepEquals(texts, this.applied)) {
        if (cause === "changed") this.refuseIfTruncated(texts);
        onConfig(parseConfig(texts));
        this.applied = texts;
      }
      problems.set("config", undefined, []);
      problems.set("translation", undefined, origin.warnings ?? []);
      return undefined;
    } catch (error) {
      const lines = messageOf(error).split("\n");
      const messages = lines.map((line) => `the last good config stays in use: ${line}`);
      problems.set("config", undefined, messages);
      return new InputError(messageOf(error));
    }
  }

  close(): void {
    this.cancelReload?.();
    this.watch?.close();
  }

  private read(): ConfigText[] {
    const { origin } = this.options;
    return this.watch?.track((notice) => origin.read(notice)) ?? origin.read(noticeNothing);
  }

  private isUnchanged(): boolean {
    try {
      return Bun.deepEquals(this.read(), this.applied);
    } catch {
      return false;
    }
  }

  private scheduleReload(): void {
    this.cancelReload?.();
    this.cancelReload = this.options.clock.after(DEBOUNCE_MS, () => this.reload("changed"));
  }

  /** Refuses an emptied file: `command > config.yaml` truncates it first, and leaves it empty on failure. */
  private refuseIfTruncated(texts: readonly ConfigText[]): void {
    const main = this.options.origin.mainFile;
    for (const { file, text: before } of this.applied) {
      const now = texts.find((text) => text.file === file)?.text ?? (file === main ? "" : undefined);
      if (now === "" && before !== "")
        throw new InputError(`${file} is empty or gone; if that is meant, reload by hand`);
    }
  }
}
