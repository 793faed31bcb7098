import { readFileSync } from "node:fs";
import { join } from "node:path";
import beforeKubeletText from "../../systemd/before-kubelet.conf" with { type: "text" };
import presetText from "../../systemd/devplugd.preset" with { type: "text" };
import unitText from "../../systemd/devplugd.service" with { type: "text" };
import controllerText from "../../systemd/devplugd-akri-controller.service" with { type: "text" };
import { DEFAULT_CONFIG_PATH } from "../config/load.ts";
import { lstat, readText } from "../runtime/files.ts";
import { link, put, remove, removeDropIn } from "./changes.ts";
import {
  CONTROLLER_UNIT,
  dropInDirectories,
  enablingLink,
  inside,
  type Layout,
  pathsUnder,
  SHIPPED_EXECUTABLE,
  UNIT,
} from "./layout.ts";

const BEFORE_KUBELET = `${UNIT}.d/before-kubelet.conf`;
/** Tells our copy of the controller's unit from one that was put there by hand, perhaps with other flags. */
const OUR_COPY = "# Each upgrade of devplugd replaces this file, so make changes with `systemctl edit`.\n";
const STARTER_CONFIG = `# What this node offers to pods. \`devplugd check\` validates it.
version: 1
resources:
#  - name: example.com/fuse
#    paths: [/dev/fuse]
#    replicas: 10
`;

/** Puts the units and a config in place and says what changed. Unless told otherwise, the early-start drop-in stays as it is. */
export function layOut(layout: Layout, beforeKubelet: boolean | undefined): string[] {
  return [
    ...(layout.packaged ? [] : putUnits(layout)),
    ...setEarlyStart(layout, beforeKubelet ?? hasEarlyStart(layout)),
    ...putStarterConfig(layout),
    ...enable(layout, UNIT),
  ];
}

export function putExecutable({ root, prefix }: Layout, executable: string): string[] {
  return put(inside(root, pathsUnder(prefix).executable), readFileSync(executable), 0o755);
}

export function putUnits(layout: Layout): string[] {
  const { executable, units, preset } = pathsUnder(layout.prefix);
  const putUnit = (name: string, text: string): string[] =>
    put(inside(layout.root, join(units, name)), text.replaceAll(SHIPPED_EXECUTABLE, executable));
  return [
    ...putUnit(UNIT, unitText),
    ...(hasForeignController(layout) ? [] : putUnit(CONTROLLER_UNIT, OUR_COPY + controllerText)),
    ...put(inside(layout.root, preset), presetText),
  ];
}

export function putStarterConfig({ root }: Layout): string[] {
  const config = inside(root, DEFAULT_CONFIG_PATH);
  return lstat(config) ? [] : put(config, STARTER_CONFIG);
}

export function enable({ root, prefix }: Layout, unit: string): string[] {
  return link(inside(root, enablingLink(unit)), join(pathsUnder(prefix).units, unit));
}

export function isEnabled({ root }: Layout, unit: string): boolean {
  return lstat(join(root, enablingLink(unit))) !== undefined;
}

/** The units that come and go with this layout. */
export function ownUnits(layout: Layout): string[] {
  return hasForeignController(layout) ? [UNIT] : [UNIT, CONTROLLER_UNIT];
}

/** Of a package, this leaves what the package manager removes. */
export function removeFiles(layout: Layout): string[] {
  const links = ownUnits(layout).map(enablingLink);
  return [
    ...setEarlyStart(layout, false),
    ...links.flatMap((path) => remove(inside(layout.root, path))),
    ...(layout.packaged
      ? []
      : [...removeUnits(layout), ...remove(inside(layout.root, pathsUnder(layout.prefix).executable))]),
  ];
}

export function removeUnits(layout: Layout): string[] {
  const { units, preset } = pathsUnder(layout.prefix);
  const paths = [...ownUnits(layout).map((unit) => join(units, unit)), preset];
  return paths.flatMap((path) => remove(inside(layout.root, path)));
}

function hasForeignController({ root, prefix }: Layout): boolean {
  return readText(join(root, pathsUnder(prefix).units, CONTROLLER_UNIT))?.startsWith(OUR_COPY) === false;
}

function hasEarlyStart(layout: Layout): boolean {
  return dropInDirectories(layout).some((directory) => lstat(join(layout.root, directory, BEFORE_KUBELET)));
}

function setEarlyStart(layout: Layout, wanted: boolean): string[] {
  const directories = dropInDirectories(layout);
  const pathIn = (directory: string): string => inside(layout.root, join(directory, BEFORE_KUBELET));
  return wanted ? put(pathIn(directories[0]), beforeKubeletText) : directories.map(pathIn).flatMap(removeDropIn);
}
