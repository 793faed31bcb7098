import { type FileWatcher, type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import type { ConfigText } from "./config.ts";
import type { LastGoodStore } from "./last-good-store.ts";
import { type FileRead, type Selection, selectConfig } from "./selection.ts";

/** Where a config comes from: our own files, or a vendor's settings. */
export interface ConfigOrigin {
  /** `lastGood` names the files to report on if their directory cannot be listed. */
  read(notice: Notice, lastGood: readonly ConfigText[]): Promise<FileRead[]>;
  readonly store: LastGoodStore;
  /** The content of a vendor's files is not watched. They are read again on request, and while they are broken. */
  readonly isVendorMode?: boolean;
  /** Calls `onChange` when another of the vendor's files applies. */
  follow?(files: FileWatcher, onChange: () => void): void;
  /** The warnings of the last read. */
  readonly warnings?: readonly string[];
}

/** The config to start with: the current files, with the stored texts in place of those that are broken. */
export async function loadAtStart(origin: ConfigOrigin): Promise<Selection> {
  const current = selectConfig(await origin.read(noticeNothing, []), []);
  const lastGood = await origin.store.read(current.config.directories.state);
  // Parsing again would delay a plain restart.
  if (lastGood.length === 0 || Bun.deepEquals(lastGood, current.lastGood)) return current;
  return selectConfig(await origin.read(noticeNothing, lastGood), lastGood);
}
