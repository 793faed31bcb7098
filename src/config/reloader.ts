import type { Cancel, Clock } from "../runtime/clock.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Config, type ConfigText, parseConfig } from "./config.ts";
import { DEFAULT_CONFIG_PATH, readConfigTexts } from "./load.ts";

/** A file that is being written reads as a shorter config, so it has to be left alone this long. */
const QUIET_MS = 250;

export interface ReloaderOptions {
  readonly path: string | undefined;
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly problems: Problems;
  readonly onConfig: (config: Config) => void;
}

/** Follows the config's files. A broken edit is reported, and changes nothing. */
export class Reloader {
  private readonly watch: Watch;
  private cancelWait?: Cancel;

  constructor(
    private applied: readonly ConfigText[],
    private readonly options: ReloaderOptions,
  ) {
    this.watch = options.files.watch((_, polled) => (polled && this.isUnchanged() ? undefined : this.waitForQuiet()));
    if (!this.isUnchanged()) this.waitForQuiet();
  }

  /** Applies the files as they are now, or gives what is wrong with them. */
  reload(cause: "asked" | "changed"): InputError | undefined {
    const { problems, onConfig } = this.options;
    try {
      const texts = this.read();
      if (!Bun.deepEquals(texts, this.applied)) {
        if (cause === "changed") this.refuseIfCutShort(texts);
        onConfig(parseConfig(texts));
        this.applied = texts;
      }
      problems.set("config", undefined, []);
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
    this.watch.close();
  }

  private read(): ConfigText[] {
    return this.watch.track((notice) => readConfigTexts(this.options.path, notice));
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
    const main = this.options.path ?? DEFAULT_CONFIG_PATH;
    for (const { file, text: before } of this.applied) {
      const now = texts.find((text) => text.file === file)?.text ?? (file === main ? "" : undefined);
      if (now === "" && before !== "")
        throw new InputError(`${file} is empty or gone; if that is meant, reload by hand`);
    }
  }
}
