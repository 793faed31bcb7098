import { readlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import type { ConfigText } from "../../config/config.ts";
import { readlink } from "../../runtime/async-files.ts";
import { InputError, messageOf } from "../../runtime/errors.ts";
import type { FileWatcher, Watch } from "../../runtime/file-watcher.ts";
import { lstat } from "../../runtime/files.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import type { SettingsFollower } from "../vendor.ts";
import { type Choice, choiceOf, chooseConfig, configNamesIn } from "./config-choice.ts";
import { readVendorFile } from "./config-file.ts";
import type { NodeLabelWatch } from "./node-label-watch.ts";
import type { CommonSettings } from "./settings.ts";

/**
 * Follows which config file applies: the one that the node's label names in a source directory, or else wherever
 * config-manager points `--config-file`. As with NVIDIA's programs, an edit of the file itself takes a SIGHUP.
 */
export class ConfigFollower implements SettingsFollower {
  private readonly file?: string;
  private readonly byLabel?: { readonly directory: string; readonly choice: Choice; readonly node: NodeLabelWatch };
  private watch?: Watch;
  private onChange?: () => void;
  /** What was read last: the chosen path, or where the link led. */
  private target?: string;

  constructor(settings: CommonSettings) {
    const directory = settings.text("config-file-srcdir");
    if (!directory) {
      this.file = settings.text("config-file");
      return;
    }
    const { NodeLabelWatch } = require("./node-label-watch.ts") as typeof import("./node-label-watch.ts");
    const choice = choiceOf(settings);
    const name = settings.text("node-name") ?? settings.refuse("node-name", "--config-file-srcdir needs it");
    const node = new NodeLabelWatch(name, choice.label, settings.text("kubeconfig"), () => void this.check());
    this.byLabel = { directory, choice, node };
  }

  get waitingFor(): string | undefined {
    try {
      this.chosenPath();
      return undefined;
    } catch (error) {
      return messageOf(error);
    }
  }

  read(): ConfigText | undefined {
    const path = this.chosenPath();
    this.target = this.byLabel ? (path ?? "") : path && lstat(path)?.isSymbolicLink() ? readlinkSync(path) : undefined;
    return path === undefined ? undefined : readVendorFile(path);
  }

  follow(files: FileWatcher, onChange: () => void): void {
    this.onChange = onChange;
    this.watch = files.watch(() => void this.check());
    void this.check();
  }

  private chosenPath(): string | undefined {
    if (!this.byLabel) return this.file;
    const { directory, choice, node } = this.byLabel;
    if (node.error) throw new InputError(`cannot choose a config in ${directory}: ${node.error}`);
    const name = chooseConfig(configNamesIn(directory), node.value, choice);
    return name === undefined ? undefined : join(directory, name);
  }

  private readonly check: () => Promise<void> = sharedCall(async () => {
    const { file, byLabel, watch } = this;
    let target: string | undefined;
    if (byLabel) {
      await watch?.track((notice) => notice.entries(resolve(byLabel.directory)));
      target = this.waitingFor ?? this.chosenPath() ?? "";
    } else if (file) {
      await watch?.track((notice) => notice.path(resolve(file)));
      // config-manager removes the link before it makes the new one.
      target = await readlink(file).catch(() => undefined);
    }
    if (!watch || target === undefined || target === this.target) return;
    this.target = target;
    this.onChange?.();
  });
}
