import { realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { InputError } from "../runtime/errors.ts";
import { lstat, readText, stat } from "../runtime/files.ts";

export const UNIT = "devplugd.service";
export const BOOT_UNIT = "devplugd-boot.service";
export const REPAIR_SOCKET = "devplugd-repair.socket";
export const REPAIR_UNIT = "devplugd-repair@.service";
export const CONTROLLER_UNIT = "devplugd-akri-controller.service";
export const BEFORE_KUBELET = `${UNIT}.d/before-kubelet.conf`;

export const DEFAULT_PREFIX = "/usr/local";
export const PACKAGE_PREFIX = "/usr";
/** The path in the files under systemd/. Installing replaces it with the real one. */
export const SHIPPED_EXECUTABLE = `${DEFAULT_PREFIX}/bin/devplugd`;
/** The .deb and the .rpm contain this file, which holds "deb" or "rpm". */
export const PACKAGE_MARK = "/usr/share/devplugd/package";

const LOCAL_UNITS = "/etc/systemd/system";
const SYSTEM_UNITS = "/usr/lib/systemd/system";

export interface Layout {
  readonly root: string;
  readonly prefix: string;
  /** The format of the package that owns the executable and the units, if one does. */
  readonly packaged?: string;
}

/** The install paths for a prefix, without `--root`. */
export function pathsUnder(prefix: string): Record<"executable" | "units" | "preset", string> {
  // Units never go under another prefix, which may be mounted only after systemd has read its units.
  const units = prefix === PACKAGE_PREFIX ? SYSTEM_UNITS : LOCAL_UNITS;
  return { executable: join(prefix, "bin/devplugd"), units, preset: `${units}-preset/80-devplugd.preset` };
}

export function enablingLink(unit: string): string {
  return `${LOCAL_UNITS}/multi-user.target.wants/${unit}`;
}

/** Where devplugd's drop-ins may be; new ones go in the first. A package also manages those of an earlier install. */
export function dropInDirectories({ prefix, packaged }: Layout): [string, ...string[]] {
  return packaged ? [LOCAL_UNITS, SYSTEM_UNITS] : [pathsUnder(prefix).units];
}

export function hasBeforeKubelet(layout: Layout): boolean {
  return dropInDirectories(layout).some((directory) => lstat(join(layout.root, directory, BEFORE_KUBELET)));
}

/** Joins `root` and `path`. Throws if a symlink leads out of `root`, as an absolute one in an OS image would. */
export function pathInRoot(root: string, path: string): string {
  const joined = join(root, path);
  let existing = dirname(joined);
  while (!stat(existing)) existing = dirname(existing);
  if (stat(root) && relative(realpathSync(root), realpathSync(existing)).split("/")[0] === "..") {
    throw new InputError(`${existing} leads out of ${root}, through a link; make that link relative`);
  }
  return joined;
}

/** Finds the install's prefix. A second one is refused, since the wrong executable would keep running. */
export function findLayout(root: string, givenPrefix: string | undefined): Layout {
  const packaged = readText(join(root, PACKAGE_MARK))?.trim();
  if (packaged) {
    if ((givenPrefix ?? PACKAGE_PREFIX) === PACKAGE_PREFIX) return { root, prefix: PACKAGE_PREFIX, packaged };
    throw new InputError(`devplugd is installed from its .${packaged}, under ${PACKAGE_PREFIX}; leave out --prefix.`);
  }
  const prefix = givenPrefix ?? DEFAULT_PREFIX;
  for (const units of [LOCAL_UNITS, SYSTEM_UNITS]) {
    const executable = executableIn(readText(join(root, units, UNIT)));
    if (!executable || executable === pathsUnder(prefix).executable) continue;
    const installed = dirname(dirname(executable));
    throw new InputError(
      `devplugd is installed under ${installed}; give --prefix ${installed}. To move it, uninstall first.`,
    );
  }
  return { root, prefix };
}

/** The devplugd path in an ExecStart= whose arguments match; by default, those that `install` writes. */
export function executableIn(unitText = "", argsPattern = "run$"): string | undefined {
  return new RegExp(`^ExecStart=(?=/)(\\S*/bin/devplugd) ${argsPattern}`, "m").exec(unitText)?.[1];
}
