import { join } from "node:path";
import beforeKubeletText from "../../systemd/before-kubelet.conf" with { type: "text" };
import presetText from "../../systemd/devplugd.preset" with { type: "text" };
import unitText from "../../systemd/devplugd.service" with { type: "text" };
import controllerText from "../../systemd/devplugd-akri-controller.service" with { type: "text" };
import bootText from "../../systemd/devplugd-boot.service" with { type: "text" };
import repairText from "../../systemd/devplugd-repair@.service" with { type: "text" };
import repairSocketText from "../../systemd/devplugd-repair.socket" with { type: "text" };
import { DEFAULT_CONFIG_PATH } from "../config/load.ts";
import { lstat, readText } from "../runtime/files.ts";
import { copy, link, put, remove, removeDropIn } from "./changes.ts";
import {
  BEFORE_KUBELET,
  BOOT_UNIT,
  CONTROLLER_UNIT,
  DEFAULT_PREFIX,
  dropInDirectories,
  enablingLink,
  hasBeforeKubelet,
  type Layout,
  pathInRoot,
  pathsUnder,
  REPAIR_SOCKET,
  REPAIR_UNIT,
  SHIPPED_EXECUTABLE,
  UNIT,
} from "./layout.ts";
import { removeOldSystemdDropIn } from "./old-systemd.ts";
import { takenOverUnits } from "./takeover.ts";

/** Ordering counts only among units that start together, so a kubelet that is started alone brings the boot unit along. */
const KUBELET_WANTS = `kubelet.service.wants/${BOOT_UNIT}`;
/** Marks the controller unit that devplugd installed. A unit without it was written by hand, and is left alone. */
const MANAGED_HEADER = "# Each upgrade of devplugd replaces this file, so make changes with `systemctl edit`.\n";
const STARTER_CONFIG = `# What this node offers to pods. \`devplugd check\` validates it.
version: 1
resources:
#  - name: example.com/fuse
#    paths: [/dev/fuse]
#    replicas: 10
`;

/** Installs the units and a starter config. If `beforeKubelet` is undefined, that drop-in stays as it is. */
export function installFiles(layout: Layout, beforeKubelet: boolean | undefined): string[] {
  return [
    ...(layout.packaged ? [] : putUnits(layout)),
    ...setBeforeKubelet(layout, beforeKubelet ?? hasBeforeKubelet(layout)),
    ...putStarterConfig(layout),
    ...enable(layout, UNIT),
  ];
}

export function putExecutable({ root, prefix }: Layout, executable: string): string[] {
  return copy(pathInRoot(root, pathsUnder(prefix).executable), executable, 0o755);
}

export function putUnits(layout: Layout): string[] {
  return [
    ...putUnit(layout, UNIT, unitText),
    ...putUnit(layout, BOOT_UNIT, bootText),
    ...link(pathInRoot(layout.root, join(pathsUnder(layout.prefix).units, KUBELET_WANTS)), `../${BOOT_UNIT}`),
    ...putRepairUnits(layout),
    ...(hasHandWrittenController(layout) ? [] : putUnit(layout, CONTROLLER_UNIT, MANAGED_HEADER + controllerText)),
    ...put(pathInRoot(layout.root, pathsUnder(layout.prefix).preset), presetText),
  ];
}

/** A unit that was taken over needs these too. */
export function putRepairUnits(layout: Layout): string[] {
  return [...putUnit(layout, REPAIR_SOCKET, repairSocketText), ...putUnit(layout, REPAIR_UNIT, repairText)];
}

function putUnit({ root, prefix }: Layout, name: string, text: string): string[] {
  const { executable, units } = pathsUnder(prefix);
  return put(pathInRoot(root, join(units, name)), text.replaceAll(SHIPPED_EXECUTABLE, executable));
}

/** The executable and the units: what an upgrade replaces. */
export function programFiles({ root, prefix, packaged }: Layout): string[] {
  const { executable, units } = pathsUnder(prefix);
  const paths = [
    executable,
    ...[UNIT, BOOT_UNIT, REPAIR_SOCKET, REPAIR_UNIT, CONTROLLER_UNIT].map((unit) => join(units, unit)),
  ];
  return packaged ? [] : paths.map((path) => pathInRoot(root, path));
}

export function putStarterConfig({ root }: Layout): string[] {
  const config = pathInRoot(root, DEFAULT_CONFIG_PATH);
  return lstat(config) ? [] : put(config, STARTER_CONFIG);
}

export function enable({ root, prefix }: Layout, unit: string): string[] {
  return link(pathInRoot(root, enablingLink(unit)), join(pathsUnder(prefix).units, unit));
}

export function isEnabled({ root }: Layout, unit: string): boolean {
  return lstat(join(root, enablingLink(unit))) !== undefined;
}

/** The units that install and uninstall manage. */
export function ownUnits(layout: Layout): string[] {
  return hasHandWrittenController(layout) ? [UNIT] : [UNIT, CONTROLLER_UNIT];
}

/** The units that run this executable by a command that devplugd wrote. */
export function installedUnits(layout: Layout): string[] {
  // A hand-written controller unit in /etc overrides the one in /usr.
  const notOverridden = ownUnits({ ...layout, prefix: DEFAULT_PREFIX });
  const isInstalled = (unit: string): boolean =>
    notOverridden.includes(unit) && lstat(join(layout.root, pathsUnder(layout.prefix).units, unit)) !== undefined;
  return [...ownUnits(layout).filter(isInstalled), ...takenOverUnits(layout)];
}

/** Removes the installed files, except those that a package owns. */
export function removeFiles(layout: Layout): string[] {
  const links = ownUnits(layout).map(enablingLink);
  return [
    ...setBeforeKubelet(layout, false),
    ...[UNIT, CONTROLLER_UNIT].flatMap((unit) => removeOldSystemdDropIn(layout, unit)),
    ...links.flatMap((path) => remove(pathInRoot(layout.root, path))),
    ...(layout.packaged
      ? []
      : [...removeUnits(layout), ...remove(pathInRoot(layout.root, pathsUnder(layout.prefix).executable))]),
  ];
}

export function removeUnits(layout: Layout): string[] {
  const { units, preset } = pathsUnder(layout.prefix);
  const paths = [
    ...[...ownUnits(layout), BOOT_UNIT, REPAIR_SOCKET, REPAIR_UNIT].map((unit) => join(units, unit)),
    preset,
  ];
  return [
    ...paths.flatMap((path) => remove(pathInRoot(layout.root, path))),
    ...removeDropIn(pathInRoot(layout.root, join(units, KUBELET_WANTS))),
  ];
}

function hasHandWrittenController({ root, prefix }: Layout): boolean {
  return readText(join(root, pathsUnder(prefix).units, CONTROLLER_UNIT))?.startsWith(MANAGED_HEADER) === false;
}

function setBeforeKubelet(layout: Layout, wanted: boolean): string[] {
  const directories = dropInDirectories(layout);
  const pathIn = (directory: string): string => pathInRoot(layout.root, join(directory, BEFORE_KUBELET));
  return wanted ? put(pathIn(directories[0]), beforeKubeletText) : directories.map(pathIn).flatMap(removeDropIn);
}
