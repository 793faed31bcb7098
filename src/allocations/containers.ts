import { processDirectories, readProc } from "../runtime/proc.ts";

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
      readProc(`${directory}/mountinfo`),
    );
    const [, podUid, container] = mount ?? [];
    const status = mount ? readProc(`${directory}/status`) : "";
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
