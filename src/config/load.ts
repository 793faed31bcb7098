import { dirname, join, resolve } from "node:path";
import { parseAllDocuments } from "yaml";
import { cannot, InputError } from "../runtime/errors.ts";
import { type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import { listDirectory, lstat } from "../runtime/files.ts";
import { type Config, type ConfigText, parseConfig } from "./config.ts";
import { readSettingsFile } from "./text-file.ts";

export const DEFAULT_CONFIG_PATH = "/etc/devplugd/config.yaml";

export function loadConfig(path: string | undefined): Config {
  return parseConfig(readConfigTexts(path));
}

/** For commands that need only to know where things are, and must work while the rest of the config is broken. */
export function loadSettings(path: string | undefined): Pick<Config, "kubelet" | "directories"> {
  try {
    return parseConfig(readConfigTexts(path).map(({ file, text }) => ({ file, text: settingsIn(text) })));
  } catch {
    return parseConfig([]);
  }
}

function settingsIn(text: string): string {
  const sections = parseAllDocuments(text).map((document) => {
    const { kubelet, directories } = document.toJS() ?? {};
    return JSON.stringify({ kubelet, directories });
  });
  return sections.join("\n---\n");
}

/** The main file, then `conf.d` beside it in name order. Only the default main file may be absent. */
export function readConfigTexts(path: string | undefined, notice: Notice = noticeNothing): ConfigText[] {
  const main = path ?? DEFAULT_CONFIG_PATH;
  const dropIns = join(dirname(main), "conf.d");
  notice.content(resolve(main));
  notice.entries(resolve(dropIns), isConfigName);
  let files: string[];
  try {
    const names = listDirectory(dropIns).filter(isConfigName).sort();
    files = [...(path !== undefined || lstat(main) ? [main] : []), ...names.map((name) => join(dropIns, name))];
  } catch (error) {
    throw new InputError(cannot(`read ${dirname(main)}`, error).message);
  }
  return files.map((file) => {
    notice.content(resolve(file));
    return { file, text: readSettingsFile(file) };
  });
}

/** Editors' swap and lock files start with a dot. */
function isConfigName(name: string): boolean {
  return /^[^.].*\.(ya?ml|json)$/i.test(name);
}
