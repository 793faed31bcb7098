import { realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { InputError } from "../runtime/errors.ts";
import { readText, stat } from "../runtime/files.ts";

export const UNIT = "devplugd.service";
export const CONTROLLER_UNIT = "devplugd-akri-controller.service";

export const DEFAULT_PREFIX = "/usr/local";
export const PACKAGE_PREFIX = "/usr";
/** As the files in systemd/ name it. */
export const SHIPPED_EXECUTABLE = `${DEFAULT_PREFIX}/bin/devplugd`;
/** A package brings this file, which holds its format. */
export const PACKAGE_MARK = "/usr/share/devplugd/package";

const LOCAL_UNITS = "/etc/systemd/system";
const SYSTEM_UNITS = "/usr/lib/systemd/system";

export interface Layout {
  readonly root: string;
  readonly prefix: string;
  /** The format of the package that owns the executable and the units, if one does. */
  readonly packaged?: string;
}

/** As the installed system sees them. */
export function pathsUnder(prefix: string): Record<"executable" | "units" | "preset", string> {
  // Any other prefix may be on a file system that is mounted only after systemd has read its units.
  const units = prefix === PACKAGE_PREFIX ? SYSTEM_UNITS : LOCAL_UNITS;
  return { executable: join(prefix, "bin/devplugd"), units, preset: `${units}-preset/80-devplugd.preset` };
}

export function enablingLink(unit: string): string {
  return `${LOCAL_UNITS}/multi-user.target.wants/${unit}`;
}

/** Where our drop-ins may be, a new one going in the first. A package inherits those of any earlier install. */
export function dropInDirectories({ prefix, packaged }: Layout): [string, ...string[]] {
  return packaged ? [LOCAL_UNITS, SYSTEM_UNITS] : [pathsUnder(prefix).units];
}

/** A link in an image that names an absolute path would lead to this machine's own files. */
export function inside(root: string, path: string): string {
  const whole = join(root, path);
  let existing = dirname(whole);
  while (!stat(existing)) existing = dirname(existing);
  if (stat(root) && relative(realpathSync(root), realpathSync(existing)).split("/")[0] === "..") {
    throw new InputError(`${existing} leads out of ${root}, through a link; make that link relative`);
  }
  return whole;
}

/** Two layouts at once would leave the wrong executable running, or half of one behind, so another is refused. */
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

/** The executable that a unit or a drop-in starts with arguments that match; by default, those that `install` writes. */
export function executableIn(unitText = "", argsPattern = "run$"): string | undefined {
  return new RegExp(`^ExecStart=(?=/)(\\S*/bin/devplugd) ${argsPattern}`, "m").exec(unitText)?.[1];
}
