import type { Cancel, Clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { type FileWatcher, type Notice, noticeNothing, type Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Config, type ConfigText, parseConfig } from "./config.ts";

/** A file that is being written reads as a shorter config, so it has to be left alone this long. */
const QUIET_MS = 250;

/** Where a config comes from: our own files, or a vendor's settings. */
export interface ConfigOrigin {
  read(notice: Notice): ConfigText[];
  /** Given where changes are to be followed. Otherwise the config is read again only on request. */
  readonly mainFile?: string;
  /** Of the last read. */
  readonly warnings?: readonly string[];
}

export interface ReloaderOptions {
  readonly origin: ConfigOrigin;
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly problems: Problems;
  readonly onConfig: (config: Config) => void;
}

/** Follows the config's files. A broken edit is reported, and changes nothing. */
export class Reloader {
  private readonly watch?: Watch;
  private cancelWait?: Cancel;

  constructor(
    private applied: readonly ConfigText[],
    private readonly options: ReloaderOptions,
  ) {
    options.problems.set("translation", undefined, options.origin.warnings ?? []);
    if (!options.origin.mainFile) return;
    this.watch = options.files.watch((_, polled) => (polled && this.isUnchanged() ? undefined : this.waitForQuiet()));
    if (!this.isUnchanged()) this.waitForQuiet();
  }

  /** Applies the files as they are now, or gives what is wrong with them. */
  reload(cause: "asked" | "changed"): InputError | undefined {
    const { problems, onConfig, origin } = this.options;
    try {
      const texts = this.read();
      if (!Bun.deepEquals(texts, this.applied)) {
        if (cause === "changed") this.refuseIfCutShort(texts);
        onConfig(parseConfig(texts));
        this.applied = texts;
      }
      problems.set("config", undefined, []);
      problems.set("translation", undefined, origin.warnings ?? []);
      return undefined;
    } catch (error) {
      const faults = messageOf(error).split("\n");
      problems.set(
        "config",
        undefined,
        faults.map((fault) => `the last good config stays in use: ${fault}`),
      );
      return new InputError(messageOf(error));
    }
  }

  close(): void {
    this.cancelWait?.();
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

  private waitForQuiet(): void {
    this.cancelWait?.();
    this.cancelWait = this.options.clock.after(QUIET_MS, () => this.reload("changed"));
  }

  /** `command > config.yaml` empties the file long before it fills it, and for good if the command fails. */
  private refuseIfCutShort(texts: readonly ConfigText[]): void {
    const main = this.options.origin.mainFile;
    for (const { file, text: before } of this.applied) {
      const now = texts.find((text) => text.file === file)?.text ?? (file === main ? "" : undefined);
      if (now === "" && before !== "")
        throw new InputError(`${file} is empty or gone; if that is meant, reload by hand`);
    }
  }
}
