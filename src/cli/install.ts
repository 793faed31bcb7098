import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { loadConfig } from "../config/load.ts";
import { snapshot } from "../install/changes.ts";
import { installedUnits, installFiles, programFiles, putExecutable, putRepairUnits } from "../install/files.ts";
import { HandoverError, handOver } from "../install/handover.ts";
import { CONTROLLER_UNIT, findLayout, type Layout, pathsUnder, UNIT } from "../install/layout.ts";
import { adaptToSystemd, systemdVersion } from "../install/old-systemd.ts";
import { removeAgent, restoreVendorUnits } from "../install/removal.ts";
import { hasSystemd, isActiveOrEnabled, startUnit, systemctl, unitProperty } from "../install/systemctl.ts";
import {
  checkSettings,
  findVendorUnit,
  takenOverUnits,
  takeOver,
  takeoverPath,
  type VendorUnit,
} from "../install/takeover.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { IS_COMPILED } from "../runtime/self.ts";
import type { VendorName } from "../vendors/names.ts";
import { leaveCluster } from "./leave-cluster.ts";
import { type ExitStatus, print } from "./output.ts";

/** Unlike its path, this still leads to it after a chroot. */
const OWN_EXECUTABLE = "/proc/self/exe";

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
  if (vendorUnit) {
    const isRunning = !options.root && (await unitProperty(vendorUnit.name, "ActiveState")) === "active";
    print(...(await checkSettings(vendorUnit, isRunning)));
  }
  // A broken config is refused: the running agent may have no stored copy of the last good one to restart from.
  if (!options.root && !vendorUnit) await loadConfig(undefined);

  const unit = vendorUnit?.name ?? UNIT;
  const rollBack = snapshot([...programFiles(layout), ...(vendorUnit ? [takeoverPath(layout, unit)] : [])]);
  const upgrade = layout.packaged ? [] : putExecutable(layout, OWN_EXECUTABLE);
  const written = vendorUnit
    ? [...(layout.packaged ? [] : putRepairUnits(layout)), ...takeOver(layout, vendorUnit)]
    : installFiles(layout, options.beforeKubelet);
  const adapted = adaptToSystemd(layout, installedUnits(layout), await systemdVersion(layout.root));
  const changes = [...upgrade, ...written, ...adapted];
  print(...(changes.length > 0 ? changes : ["The files are up to date."]));
  if (options.root) return 0;

  await systemctl("daemon-reload");
  // The drop-in for an old systemd changes the unit's type, which takes a restart.
  const handsOver = (name: string): Promise<boolean> | false => adapted.length === 0 && handOver(name);
  try {
    const verb = changes.length === 0 || (await handsOver(unit)) ? "start" : "restart";
    if (vendorUnit) await startVendorUnit(vendorUnit, verb, layout);
    else {
      await startUnit(verb, UNIT);
      print(`${UNIT} is enabled and running.`);
    }
  } catch (error) {
    if (!(error instanceof HandoverError)) throw error;
    // Otherwise the next restart or boot would run the agent that has just failed.
    print("Putting the previous files back.", ...rollBack());
    await systemctl("daemon-reload");
    throw error;
  }
  // All units share one executable, so an upgrade replaces the processes of the other running units too.
  const errors: string[] = [];
  for (const other of upgrade.length > 0 ? [UNIT, CONTROLLER_UNIT, ...takenOverUnits(layout)] : []) {
    try {
      if (other === unit || !(await isActiveOrEnabled(other)) || (await handsOver(other))) continue;
      await startUnit("try-restart", other);
    } catch (error) {
      errors.push(messageOf(error));
    }
  }
  if (errors.length > 0) throw new Error(errors.join("\n"));
  return 0;
}

function isPackagedExecutable({ root, prefix }: Layout): boolean {
  return readFileSync(join(root, pathsUnder(prefix).executable)).equals(readFileSync(OWN_EXECUTABLE));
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
  if (!options.as && !options.root) print(...(await leaveCluster()));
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
  if (!root && process.getuid?.() !== 0) throw new Error("this needs root; run it with sudo");
  if (!root && !hasSystemd()) throw new Error("systemd is not running here; give --root to work on the files alone");
  return findLayout(resolve(root ?? "/"), prefix && resolve(prefix));
}
