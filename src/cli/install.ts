import { resolve } from "node:path";
import { loadConfig } from "../config/load.ts";
import { type Layout, layOut, removeFiles, UNIT } from "../install/files.ts";
import { hasSystemd, systemctl } from "../install/systemctl.ts";
import { InputError } from "../runtime/errors.ts";
import { IS_COMPILED } from "../runtime/self.ts";
import { print } from "./output.ts";
import type { ExitStatus } from "./program.ts";

interface InstallOptions {
  readonly root?: string;
  readonly prefix: string;
  readonly beforeKubelet?: boolean;
}

export async function install(options: InstallOptions): Promise<ExitStatus> {
  const layout = layoutOf(options);
  if (!IS_COMPILED) throw new InputError("Only the built executable can install itself.");
  // Restarting on a broken config would stop an agent that is still serving the last good one.
  if (!options.root) loadConfig(undefined);

  const changes = layOut(layout, process.execPath, options.beforeKubelet);
  print(...(changes.length > 0 ? changes : ["The files are up to date."]));
  if (options.root) return 0;

  await systemctl("daemon-reload");
  await systemctl(changes.length > 0 ? "restart" : "start", UNIT);
  print(`${UNIT} is enabled and running.`);
  return 0;
}

export async function uninstall(options: InstallOptions): Promise<ExitStatus> {
  const layout = layoutOf(options);
  const loaded = !options.root && (await systemctl("show", "--value", "-p", "LoadState", UNIT)) !== "not-found";
  if (loaded) await systemctl("stop", UNIT);
  const changes = removeFiles(layout);
  if (loaded) await systemctl("daemon-reload");
  print(
    ...(changes.length > 0 ? [...changes, "The config and the state directory are kept."] : ["Nothing to remove."]),
  );
  return 0;
}

function layoutOf({ root, prefix }: InstallOptions): Layout {
  // The prefix goes into a unit file, where spaces, quotes, % and $ all mean something.
  if (!/^\/[\w./+-]*$/.test(prefix)) {
    throw new InputError("--prefix must be an absolute path made of letters, digits and . _ + - /");
  }
  if (root === "") throw new InputError("--root is empty; leave it out to work on this machine.");
  if (!root && process.getuid?.() !== 0) throw new Error("this needs root; run it with sudo, or give --root");
  if (!root && !hasSystemd()) throw new Error("systemd is not running here; give --root to work on the files alone");
  return { root: resolve(root ?? "/"), prefix: resolve(prefix) };
}
