import { dirname, join, resolve } from "node:path";
import { listDirectory, lstat, stat } from "../runtime/async-files.ts";
import { cannot, InputError, messageOf } from "../runtime/errors.ts";
import { type Notice, noticeNothing } from "../runtime/file-watcher.ts";
import { type Config, type ConfigText, DEFAULT_DIRECTORIES, parseConfig, type Settings } from "./config.ts";
import { LastGoodStore } from "./last-good-store.ts";
import type { ConfigOrigin } from "./origin.ts";
import { type FileRead, salvageSettings, selectConfig } from "./selection.ts";
import { loadSettingsFile } from "./text-file.ts";

export const DEFAULT_CONFIG_PATH = "/etc/devplugd/config.yaml";

/** Throws if any file is broken. */
export async function loadConfig(path: string | undefined): Promise<Config> {
  return parseConfig(await readConfigTexts(path));
}

export async function readConfigTexts(path: string | undefined): Promise<ConfigText[]> {
  return (await readFiles(path, noticeNothing, [])).map((read) => {
    if ("error" in read) throw new InputError(read.error);
    return read;
  });
}

/** The `kubelet` and `directories` that the agent starts with, for commands that must work on a broken config. */
export async function loadSettings(path: string | undefined): Promise<Settings> {
  const origin = configFilesOrigin(path);
  const files = await origin.read(noticeNothing, []);
  const salvaged = salvageSettings(files);
  const lastGood = await origin.store.read(salvaged.directories.state);
  // Skips validating the resources where it can, since `wait-kubelet` runs before each start of the agent.
  const absolute = files.map((read) => ({ ...read, file: resolve(read.file) }));
  if (lastGood.length === 0 || Bun.deepEquals(absolute, lastGood)) return salvaged;
  const { kubelet, directories } = selectConfig(await origin.read(noticeNothing, lastGood), lastGood).config;
  return { kubelet, directories };
}

export function configFilesOrigin(path: string | undefined, defaultState = DEFAULT_DIRECTORIES.state): ConfigOrigin {
  const main = resolve(path ?? DEFAULT_CONFIG_PATH);
  // An agent that is tried out by hand, on a config and directories of its own, writes nothing outside those.
  const isNodeAgent = main === DEFAULT_CONFIG_PATH || process.env.INVOCATION_ID !== undefined;
  return {
    store: new LastGoodStore([main], { defaultState, recordsLocation: isNodeAgent }),
    async read(notice, lastGood) {
      const dropIns = lastGood.map(({ file }) => file).filter((file) => file !== main);
      const files = await readFiles(path, notice, dropIns);
      // An absent main file reads as an empty one, so that its last good text stays in use.
      return files.some(({ file }) => resolve(file) === main) ? files : [{ file: main, text: "" }, ...files];
    },
  };
}

/** The main file, then `conf.d` beside it in name order. Only the default main file may be absent. */
async function readFiles(
  path: string | undefined,
  notice: Notice,
  knownDropIns: readonly string[],
): Promise<FileRead[]> {
  const [main, directory] = [path ?? DEFAULT_CONFIG_PATH, dropInDirectoryOf(path)];
  const read = async (file: string): Promise<FileRead> => {
    await notice.content(resolve(file));
    return loadSettingsFile(file).then(
      (text) => ({ file, text }),
      (error: unknown) => ({ file, error: messageOf(error) }),
    );
  };
  const mainFile = await read(main);
  await notice.entries(resolve(directory), isConfigName);
  try {
    const mainFiles = path !== undefined || (await lstat(main)) ? [mainFile] : [];
    // Drop-ins that vanish behind a dangling link, or with the whole config directory, were not deleted one by one.
    const isUnreachable =
      !(await stat(directory))?.isDirectory() && ((await lstat(directory)) || !(await stat(dirname(main))));
    const dropIns = isUnreachable
      ? knownDropIns
      : (await listDirectory(directory))
          .filter(isConfigName)
          .sort()
          .map((name) => join(directory, name));
    return [...mainFiles, ...(await Promise.all(dropIns.map(read)))];
  } catch (cause) {
    const error = cannot(`read ${dirname(main)}`, cause).message;
    return [mainFile, ...(knownDropIns.length > 0 ? knownDropIns : [directory]).map((file) => ({ file, error }))];
  }
}

export function dropInDirectoryOf(path = DEFAULT_CONFIG_PATH): string {
  return join(dirname(path), "conf.d");
}

/** Skips dot files, such as editors' swap and lock files. */
function isConfigName(name: string): boolean {
  return /^[^.].*\.(ya?ml|json)$/i.test(name);
}
