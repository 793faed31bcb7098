import { readFileSync, realpathSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import beforeKubeletText from "../../systemd/before-kubelet.conf" with { type: "text" };
import unitText from "../../systemd/devplugd.service" with { type: "text" };
import { DEFAULT_CONFIG_PATH } from "../config/load.ts";
import { InputError } from "../runtime/errors.ts";
import { lstat, readText, stat } from "../runtime/files.ts";
import { link, put, remove, removeDropIn } from "./changes.ts";

export const UNIT = "devplugd.service";

export const SHIPPED_EXECUTABLE = "/usr/local/bin/devplugd";
const STARTER_CONFIG = `# What this node offers to pods. \`devplugd check\` validates it.
version: 1
resources:
#  - name: example.com/fuse
#    paths: [/dev/fuse]
#    replicas: 10
`;

export interface Layout {
  readonly root: string;
  readonly prefix: string;
}

/** As the installed system sees them. */
export function pathsUnder(
  prefix: string,
): Record<"executable" | "units" | "unit" | "beforeKubelet" | "enablingLink", string> {
  // Any other prefix may be on a file system that is mounted only after systemd has read its units.
  const units = prefix === "/usr" ? "/usr/lib/systemd/system" : "/etc/systemd/system";
  return {
    executable: join(prefix, "bin/devplugd"),
    units,
    unit: join(units, UNIT),
    beforeKubelet: join(units, `${UNIT}.d/before-kubelet.conf`),
    enablingLink: `/etc/systemd/system/multi-user.target.wants/${UNIT}`,
  };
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

/** Two layouts at once would leave the wrong executable running, or half of one behind. */
export function refuseOtherPrefix({ root, prefix }: Layout): void {
  for (const { unit } of ["/usr/local", "/usr"].map(pathsUnder)) {
    const executable = /^ExecStart=(\S+) run$/m.exec(readText(join(root, unit)) ?? "")?.[1];
    if (!executable?.endsWith("/bin/devplugd") || executable === pathsUnder(prefix).executable) continue;
    const installed = dirname(dirname(executable));
    throw new InputError(
      `devplugd is installed under ${installed}; give --prefix ${installed}. To move it, uninstall first.`,
    );
  }
}

/** Puts the unit and a config in place and says what changed. Unless told otherwise, the early-start drop-in stays as it is. */
export function layOut({ root, prefix }: Layout, beforeKubelet: boolean | undefined): string[] {
  const paths = pathsUnder(prefix);
  const early = beforeKubelet ?? lstat(inside(root, paths.beforeKubelet)) !== undefined;
  const config = inside(root, DEFAULT_CONFIG_PATH);
  return [
    ...put(inside(root, paths.unit), unitText.replaceAll(SHIPPED_EXECUTABLE, paths.executable)),
    ...(early
      ? put(inside(root, paths.beforeKubelet), beforeKubeletText)
      : removeDropIn(inside(root, paths.beforeKubelet))),
    ...(lstat(config) ? [] : put(config, STARTER_CONFIG)),
    ...link(inside(root, paths.enablingLink), paths.unit),
  ];
}

export function putExecutable({ root, prefix }: Layout, executable: string): string[] {
  return put(inside(root, pathsUnder(prefix).executable), readFileSync(executable), 0o755);
}

export function removeFiles({ root, prefix }: Layout): string[] {
  const paths = pathsUnder(prefix);
  return [
    ...removeDropIn(inside(root, paths.beforeKubelet)),
    ...[paths.enablingLink, paths.unit, paths.executable].flatMap((path) => remove(inside(root, path))),
  ];
}
