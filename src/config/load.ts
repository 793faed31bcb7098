import { dirname, join, resolve } from "node:path";
import * as v from "valibot";
import { cannot, InputError } from "../runtime/errors.ts";
import { type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import { listDirectory, lstat } from "../runtime/files.ts";
import { type Config, type ConfigText, parseConfig, type Settings, settingsOf } from "./config.ts";
import { FileSchema } from "./schema.ts";
import { readSettingsFile } from "./text-file.ts";
import { readYaml } from "./yaml-reader.ts";

export const DEFAULT_CONFIG_PATH = "/etc/devplugd/config.yaml";

export function loadConfig(path: string | undefined): Config {
  return parseConfig(readConfigTexts(path));
}

/** Reads only `kubelet` and `directories`, for commands that must work while the rest of the config is broken. */
export function loadSettings(path: string | undefined): Settings {
  const schema = v.pick(FileSchema, ["kubelet", "directories"]);
  const documents = emptyOnInputError(() => configFiles(path, noticeNothing)).flatMap((file) =>
    emptyOnInputError(() => readYaml(file, readSettingsFile(file), schema, { salvage: true })),
  );
  return settingsOf(documents.map(({ value }) => value));
}

export function readConfigTexts(path: string | undefined, notice: Notice = noticeNothing): ConfigText[] {
  return configFiles(path, notice).map((file) => {
    notice.content(resolve(file));
    return { file, text: readSettingsFile(file) };
  });
}

/** The main file, then `conf.d` beside it in name order. Only the default main file may be absent. */
function configFiles(path: string | undefined, notice: Notice): string[] {
  const [main, dropIns] = [path ?? DEFAULT_CONFIG_PATH, dropInDirectoryOf(path)];
  notice.content(resolve(main));
  notice.entries(resolve(dropIns), isConfigName);
  try {
    const names = listDirectory(dropIns).filter(isConfigName).sort();
    return [...(path !== undefined || lstat(main) ? [main] : []), ...names.map((name) => join(dropIns, name))];
  } catch (error) {
    throw new InputError(cannot(`read ${dirname(main)}`, error).message);
  }
}

export function dropInDirectoryOf(path = DEFAULT_CONFIG_PATH): string {
  return join(dirname(path), "conf.d");
}

/** Skips dot files, such as editors' swap and lock files. */
function isConfigName(name: string): boolean {
  return /^[^.].*\.(ya?ml|json)$/i.test(name);
}

function emptyOnInputError<T>(read: () => T[]): T[] {
  try {
    return read();
  } catch (error) {
    if (error instanceof InputError) return [];
    throw error;
  }
}
