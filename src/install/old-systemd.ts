import { join } from "node:path";
import controllerText from "../../systemd/old-systemd/controller.conf" with { type: "text" };
import readinessText from "../../systemd/old-systemd/readiness.conf" with { type: "text" };
import syscallsText from "../../systemd/old-systemd/syscalls.conf" with { type: "text" };
import waitKubeletText from "../../systemd/old-systemd/wait-kubelet.conf" with { type: "text" };
import { listDirectory } from "../runtime/files.ts";
import { put, removeDropIn } from "./changes.ts";
import {
  CONTROLLER_UNIT,
  dropInDirectories,
  hasBeforeKubelet,
  type Layout,
  pathInRoot,
  pathsUnder,
  SHIPPED_EXECUTABLE,
  UNIT,
} from "./layout.ts";
import { systemctl } from "./systemctl.ts";

const PLUS_PREFIX = 231;
/** From this version, systemd-notify waits until systemd has read its message. */
const RELIABLE_NOTIFY = 246;
const LOAD_CREDENTIAL = 247;

/** The version of this machine's systemd, or of the one in an OS image. Undefined if it cannot be told. */
export async function systemdVersion(root: string): Promise<number | undefined> {
  // An image's programs may be for another CPU, so its version comes from the name of systemd's private library.
  const text =
    root === "/"
      ? await systemctl("--version").catch(() => "")
      : ["usr/lib/systemd", "lib/systemd"].flatMap((directory) => listDirectory(join(root, directory))).join("\n");
  return Number(/^(?:systemd |libsystemd-shared-)(\d+)/m.exec(text)?.[1]) || undefined;
}

/** Gives each unit the drop-in that this version of systemd needs, or removes it. An unknown version changes nothing. */
export function adaptToSystemd(layout: Layout, units: readonly string[], version: number | undefined): string[] {
  if (version === undefined) return [];
  return units.flatMap((unit) => {
    const isOwn = unit === UNIT || unit === CONTROLLER_UNIT;
    // A vendor's unit keeps its own system call filter.
    const parts = [
      ...(version < RELIABLE_NOTIFY ? [readinessText] : []),
      ...(version < RELIABLE_NOTIFY && isOwn ? [syscallsText] : []),
      ...(version < PLUS_PREFIX && unit === UNIT && !hasBeforeKubelet(layout) ? [waitKubeletText] : []),
      ...(version < LOAD_CREDENTIAL && unit === CONTROLLER_UNIT ? [controllerText] : []),
    ];
    if (parts.length === 0) return removeOldSystemdDropIn(layout, unit);
    const text = parts.join("\n").replaceAll(SHIPPED_EXECUTABLE, pathsUnder(layout.prefix).executable);
    return put(dropInPath(layout, dropInDirectories(layout)[0], unit), text);
  });
}

export function removeOldSystemdDropIn(layout: Layout, unit: string): string[] {
  return dropInDirectories(layout).flatMap((directory) => removeDropIn(dropInPath(layout, directory, unit)));
}

/** Drop-ins apply in name order. This one comes before `override.conf` in our units, and after the takeover in a vendor's. */
function dropInPath({ root }: Layout, directory: string, unit: string): string {
  const name = unit === UNIT || unit === CONTROLLER_UNIT ? "old-systemd.conf" : "zz-devplugd.old-systemd.conf";
  return pathInRoot(root, join(directory, `${unit}.d`, name));
}
