import { readFileSync, readlinkSync, rmdirSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import beforeKubeletText from "../../systemd/before-kubelet.conf" with { type: "text" };
import unitText from "../../systemd/devplugd.service" with { type: "text" };
import { DEFAULT_CONFIG_PATH } from "../config/load.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, lstat, removeFile, replaceFile, unlessMissing, writeAtomically } from "../runtime/files.ts";

export const UNIT = "devplugd.service";

const SHIPPED_EXECUTABLE = "/usr/local/bin/devplugd";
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
function pathsUnder(prefix: string): Record<"executable" | "unit" | "beforeKubelet" | "enablingLink", string> {
  // Any other prefix may be on a file system that is mounted only after systemd has read its units.
  const units = prefix === "/usr" ? "/usr/lib/systemd/system" : "/etc/systemd/system";
  return {
    executable: join(prefix, "bin/devplugd"),
    unit: join(units, UNIT),
    beforeKubelet: join(units, `${UNIT}.d/before-kubelet.conf`),
    enablingLink: `/etc/systemd/system/multi-user.target.wants/${UNIT}`,
  };
}

/** Puts the files in place and says what changed. Unless told otherwise, the early-start drop-in stays as it is. */
export function layOut({ root, prefix }: Layout, executable: string, beforeKubelet: boolean | undefined): string[] {
  const paths = pathsUnder(prefix);
  const early = beforeKubelet ?? lstat(join(root, paths.beforeKubelet)) !== undefined;
  const config = join(root, DEFAULT_CONFIG_PATH);
  return [
    ...put(join(root, paths.executable), readFileSync(executable), 0o755),
    ...put(join(root, paths.unit), unitText.replaceAll(SHIPPED_EXECUTABLE, paths.executable)),
    ...(early
      ? put(join(root, paths.beforeKubelet), beforeKubeletText)
      : removeDropIn(join(root, paths.beforeKubelet))),
    ...(lstat(config) ? [] : put(config, STARTER_CONFIG)),
    ...link(join(root, paths.enablingLink), paths.unit),
  ];
}

export function removeFiles({ root, prefix }: Layout): string[] {
  const paths = pathsUnder(prefix);
  return [
    ...removeDropIn(join(root, paths.beforeKubelet)),
    ...[paths.enablingLink, paths.unit, paths.executable].flatMap((path) => remove(join(root, path))),
  ];
}

function put(path: string, content: string | Buffer, mode = 0o644): string[] {
  return change("write", "Wrote", path, () => {
    if (unlessMissing(() => readFileSync(path))?.equals(Buffer.from(content))) return false;
    writeAtomically(path, content, mode);
    return true;
  });
}

function link(path: string, target: string): string[] {
  return change("link", "Linked", path, () => {
    if (lstat(path)?.isSymbolicLink() && readlinkSync(path) === target) return false;
    replaceFile(path, (temporary) => symlinkSync(target, temporary));
    return true;
  });
}

function remove(path: string): string[] {
  return change("remove", "Removed", path, () => {
    const present = lstat(path) !== undefined;
    removeFile(path);
    return present;
  });
}

function removeDropIn(path: string): string[] {
  const removed = remove(path);
  if (removed.length > 0 && listDirectory(dirname(path)).length === 0) rmdirSync(dirname(path));
  return removed;
}

function change(verb: string, done: string, path: string, apply: () => boolean): string[] {
  try {
    return apply() ? [`${done} ${path}`] : [];
  } catch (error) {
    throw cannot(`${verb} ${path}`, error);
  }
}
