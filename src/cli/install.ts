import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { loadConfig } from "../config/load.ts";
import { installedUnits, installFiles, putExecutable } from "../install/files.ts";
import { CONTROLLER_UNIT, findLayout, type Layout, pathsUnder, UNIT } from "../install/layout.ts";
import { adaptToSystemd, systemdVersion } from "../install/old-systemd.ts";
import { removeAgent, restoreVendorUnits } from "../install/removal.ts";
import { hasSystemd, isActiveOrEnabled, startUnit, systemctl } from "../install/systemctl.ts";
import { findVendorUnit, takenOverUnits, takeOver, type VendorUnit } from "../install/takeover.ts";
import { InputError } from "../runtime/errors.ts";
import { IS_COMPILED } from "../runtime/self.ts";
import type { VendorName } from "../vendors/names.ts";
import { type ExitStatus, print } from "./output.ts";

interface InstallOptions {
  readonly root?: string;
  readonly prefix?: string;
  readonly beforeKubelet?: boolean;
  readonly as?: VendorName;
  readonly unit?: string;
}

export async function install(options: InstallOptions): Promise<ExitStatus> {
  if (options.unit !== undefined && !options.as) throw new InputError("--unit goes with --as.");
  const layout = layoutOf(options);
  if (!IS_COMPILED) throw new InputError("Only the built executable can install itself.");
  if (layout.packaged && !isPackagedExecutable(layout)) {
    throw new InputError(
      `devplugd is installed from its .${layout.packaged}. Upgrade that, or first remove it: ${removalCommand(layout)}`,
    );
  }
  const vendorUnit = options.as && findVendorUnit(layout.root, options.as, options.unit);
  // A broken config is refused: the running agent may have no stored copy of the last good one to restart from.
  if (!options.root && !vendorUnit) await loadConfig(undefined);

  const upgrade = layout.packaged ? [] : putExecutable(layout, process.execPath);
  const changes = [
    ...upgrade,
    ...(vendorUnit ? takeOver(layout, vendorUnit) : installFiles(layout, options.beforeKubelet)),
    ...adaptToSystemd(layout, installedUnits(layout), await systemdVersion(layout.root)),
  ];
  print(...(changes.length > 0 ? changes : ["The files are up to date."]));
  if (options.root) return 0;

  await systemctl("daemon-reload");
  const verb = changes.length > 0 ? "restart" : "start";
  if (vendorUnit) await startVendorUnit(vendorUnit, verb, layout);
  else {
    await startUnit(verb, UNIT);
    print(`${UNIT} is enabled and running.`);
  }
  // All units share one executable, so an upgrade restarts the other running units too.
  for (const unit of upgrade.length > 0 ? [UNIT, CONTROLLER_UNIT, ...takenOverUnits(layout)] : []) {
    if (unit !== (vendorUnit?.name ?? UNIT) && (await isActiveOrEnabled(unit))) await startUnit("try-restart", unit);
  }
  return 0;
}

function isPackagedExecutable({ root, prefix }: Layout): boolean {
  return readFileSync(join(root, pathsUnder(prefix).executable)).equals(readFileSync(process.execPath));
}

function removalCommand({ packaged }: Layout): string {
  return packaged === "deb" ? "apt remove devplugd" : "dnf remove devplugd";
}

/** Starts the taken-over unit. On failure it restores the vendor's plugin, so the node keeps its devices. */
async function startVendorUnit(
  { name, boundToKubelet }: VendorUnit,
  verb: "start" | "restart",
  layout: Layout,
): Promise<void> {
  if (!(await isActiveOrEnabled(name))) return print(`${name} is neither enabled nor running, so it was not started.`);
  try {
    await startUnit(verb, name);
  } catch {
    print(...(await restoreVendorUnits([name], layout, true)));
    throw new Error(`${name} did not start with devplugd, and has its own plugin again; see journalctl -u ${name}`);
  }
  print(`${name} is running devplugd.`);
  if (boundToKubelet)
    print(`Note: it depends on kubelet's unit, so it stays down after kubelet is stopped and started.`);
}

export async function uninstall(options: InstallOptions): Promise<ExitStatus> {
  const layout = layoutOf(options);
  if (layout.packaged && !options.as) {
    throw new InputError(
      `devplugd is installed from its .${layout.packaged}. Remove it with: ${removalCommand(layout)}`,
    );
  }
  const vendorUnits = takenOverUnits(layout, options.as);
  print(...(await restoreVendorUnits(vendorUnits, layout, !options.root)));
  const changes = options.as ? [] : await removeAgent(layout, !options.root);
  if (changes.length > 0) print(...changes, "The config and the state directory are kept.");
  else if (vendorUnits.length === 0) print("Nothing to remove.");
  return 0;
}

function layoutOf({ root, prefix }: InstallOptions): Layout {
  // The prefix goes into a unit file, where spaces, quotes, % and $ all mean something.
  if (prefix !== undefined && !/^\/[\w./+-]*$/.test(prefix)) {
    throw new InputError("--prefix must be an absolute path made of letters, digits and . _ + - /");
  }
  if (root === "") throw new InputError("--root is empty; leave it out to work on this machine.");
  if (!root && process.getuid?.() !== 0) throw new Error("this needs root; run it with sudo, or give --root");
  if (!root && !hasSystemd()) throw new Error("systemd is not running here; give --root to work on the files alone");
  return findLayout(resolve(root ?? "/"), prefix && resolve(prefix));
}
