import { readFileSync } from "node:fs";
import { join } from "node:path";
import beforeKubeletText from "../../systemd/before-kubelet.conf" with { type: "text" };
import unitText from "../../systemd/devplugd.service" with { type: "text" };
import { DEFAULT_CONFIG_PATH } from "../config/load.ts";
import { lstat } from "../runtime/files.ts";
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

/** Puts the unit and a config in place and says what changed. Unless told otherwise, the early-start drop-in stays as it is. */
export function layOut({ root, prefix }: Layout, beforeKubelet: boolean | undefined): string[] {
  const paths = pathsUnder(prefix);
  const early = beforeKubelet ?? lstat(join(root, paths.beforeKubelet)) !== undefined;
  const config = join(root, DEFAULT_CONFIG_PATH);
  return [
    ...put(join(root, paths.unit), unitText.replaceAll(SHIPPED_EXECUTABLE, paths.executable)),
    ...(early
      ? put(join(root, paths.beforeKubelet), beforeKubeletText)
      : removeDropIn(join(root, paths.beforeKubelet))),
    ...(lstat(config) ? [] : put(config, STARTER_CONFIG)),
    ...link(join(root, paths.enablingLink), paths.unit),
  ];
}

export function putExecutable({ root, prefix }: Layout, executable: string): string[] {
  return put(join(root, pathsUnder(prefix).executable), readFileSync(executable), 0o755);
}

export function removeFiles({ root, prefix }: Layout): string[] {
  const paths = pathsUnder(prefix);
  return [
    ...removeDropIn(join(root, paths.beforeKubelet)),
    ...[paths.enablingLink, paths.unit, paths.executable].flatMap((path) => remove(join(root, path))),
  ];
}
