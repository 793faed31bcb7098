import { readdirSync, readFileSync, statSync } from "node:fs";
import type { Cluster } from "./cluster.ts";

const MARK = "RIG_CONTAINER";

export interface Container {
  /** As the rig sees it. */
  readonly pid: string;
  readonly label: string;
  readonly variables: readonly string[];
}

/** What to add to a container's spec so that `runningContainers` finds it. */
export function labelled(label: string): object {
  return { command: ["sleep", "infinity"], env: [{ name: MARK, value: label }] };
}

/** Reads the rig's /proc, which unlike kubectl costs the cluster nothing and works while kubelet is down. */
export function runningContainers(cluster: Cluster): Container[] {
  return readdirSync(cluster.path("/proc"))
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      const environment = unlessGone(() => readFileSync(cluster.path(`/proc/${pid}/environ`), "utf8"));
      const label = new RegExp(`(?:^|\0)${MARK}=([^\0]+)`).exec(environment ?? "")?.[1];
      return label ? { pid, label, variables: environment?.split("\0") ?? [] } : [];
    });
}

/** The numbers of a device node in a container, as major:minor. Undefined if the node or the container is gone. */
export function deviceNumberIn(cluster: Cluster, { pid }: Container, path: string): string | undefined {
  const number = unlessGone(() => statSync(cluster.path(`/proc/${pid}/root${path}`)).rdev);
  return number === undefined ? undefined : `${number >> 8}:${number & 0xff}`;
}

function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
