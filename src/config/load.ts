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

/** For commands that need only to know where things are, and must work while the rest of the config is broken. */
export function loadSettings(path: string | undefined): Settings {
  const schema = v.pick(FileSchema, ["kubelet", "directories"]);
  const documents = unlessBroken(() => configFiles(path, noticeNothing)).flatMap((file) =>
    unlessBroken(() => readYaml(file, readSettingsFile(file), schema, { salvage: true })),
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
  const [main, dropIns] = [path ?? DEFAULT_CONFIG_PATH, dropInsBeside(path)];
  notice.content(resolve(main));
  notice.entries(resolve(dropIns), isConfigName);
  try {
    const names = listDirectory(dropIns).filter(isConfigName).sort();
    return [...(path !== undefined || lstat(main) ? [main] : []), ...names.map((name) => join(dropIns, name))];
  } catch (error) {
    throw new InputError(cannot(`read ${dirname(main)}`, error).message);
  }
}

export function dropInsBeside(path = DEFAULT_CONFIG_PATH): string {
  return join(dirname(path), "conf.d");
}

/** Editors' swap and lock files start with a dot. */
function isConfigName(name: string): boolean {
  return /^[^.].*\.(ya?ml|json)$/i.test(name);
}

function unlessBroken<T>(read: () => T[]): T[] {
  try {
    return read();
  } catch (error) {
    if (error instanceof InputError) return [];
    throw error;
  }
}
