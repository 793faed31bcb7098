import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { listDirectory } from "../runtime/files.ts";

const CAP_DAC_OVERRIDE = 2n;

export interface ContainerProcess {
  readonly podUid: string;
  readonly container: string;
  /** The container's root file system, as a path under /proc. */
  readonly root: string;
  readonly uid: number;
  readonly gids: readonly number[];
  readonly ignoresPermissions: boolean;
}

/**
 * Finds the process with the lowest PID in each container. Kubelet mounts the termination log into every container, and
 * that mount's source path names the pod and the container.
 */
export function containerProcesses(): ContainerProcess[] {
  const found = new Map<string, ContainerProcess>();
  for (const directory of processDirectories()) {
    const mount = /^\d+ \d+ \S+ \S*\/pods\/([\w-]+)\/containers\/([^/]+)\/\w+ (?!\S*\/pods\/)/m.exec(
      read(`${directory}/mountinfo`),
    );
    const [, podUid, container] = mount ?? [];
    const status = mount ? read(`${directory}/status`) : "";
    if (!podUid || !container || !status || found.has(`${podUid}/${container}`)) continue;
    const field = (name: string): string[] => new RegExp(`^${name}:(.*)$`, "m").exec(status)?.[1]?.match(/\w+/g) ?? [];
    found.set(`${podUid}/${container}`, {
      podUid,
      container,
      root: `${directory}/root`,
      uid: Number(field("Uid")[1]),
      gids: [field("Gid")[1], ...field("Groups")].map(Number),
      ignoresPermissions: (BigInt(`0x${field("CapEff")[0] ?? 0}`) & CAP_DAC_OVERRIDE) !== 0n,
    });
  }
  return [...found.values()];
}

/** The value of a running kubelet's flag, if it was given one. */
export function runningKubeletFlag(flag: "root-dir" | "kubeconfig" | "hostname-override"): string | undefined {
  for (const directory of processDirectories()) {
    const [program = "", ...args] = read(`${directory}/cmdline`).split("\0");
    const value =
      basename(program) === "kubelet" && new RegExp(`(?:^|\0)--?${flag}[=\0]([^\0]+)`).exec(args.join("\0"))?.[1];
    if (value) return value;
  }
  return undefined;
}

function processDirectories(): string[] {
  return listDirectory("/proc")
    .filter((name) => /^\d+$/.test(name))
    .sort((one, other) => Number(one) - Number(other))
    .map((pid) => `/proc/${pid}`);
}

function read(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return ""; // The process has exited, or access is denied.
  }
}
