import { readdirSync, readFileSync } from "node:fs";
import { readText } from "../../src/runtime/files.ts";
import type { Cluster } from "./cluster.ts";

/** After this long at rest, the agent has collected the garbage of whatever it did. */
export const REST_MS = 6000;

export interface Usage {
  readonly descriptors: number;
  readonly residentMiB: number;
  /** Anonymous memory; the rest of the resident set is the executable, which the kernel can drop and share. */
  readonly privateMiB: number;
}

export async function usageOf(cluster: Cluster, unit: string): Promise<Usage> {
  const directory = cluster.path(`/proc/${await cluster.unitProperty(unit, "MainPID")}`);
  const status = readFileSync(`${directory}/status`, "utf8");
  const mebibytes = (field: string): number => Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]) / 1024;
  const descriptors = readdirSync(`${directory}/fd`).length;
  return { descriptors, residentMiB: mebibytes("VmRSS"), privateMiB: mebibytes("RssAnon") };
}

/** Of all the unit's processes. A page that they share with each other counts once. */
export function proportionalMiBOf(cluster: Cluster, unit: string): number {
  const pids = cgroupFile(cluster, unit, "cgroup.procs").match(/\d+/g) ?? [];
  // The list has the process IDs as this process sees them.
  const rollups = pids.map((pid) => readFileSync(`/proc/${pid}/smaps_rollup`, "utf8"));
  return rollups.reduce((sum, text) => sum + Number(/^Pss:\s+(\d+)/m.exec(text)?.[1]), 0) / 1024;
}

/** From the unit's cgroup, so that threads and children that have ended still count. */
export function cpuSecondsOf(cluster: Cluster, unit: string): number {
  return Number(/usage_usec (\d+)/.exec(cgroupFile(cluster, unit, "cpu.stat"))?.[1]) / 1e6;
}

function cgroupFile(cluster: Cluster, unit: string, name: string): string {
  const [text] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].flatMap(
    (root) => readText(cluster.path(`${root}/system.slice/${unit}.service/${name}`)) ?? [],
  );
  if (text === undefined) throw new Error(`${unit} has no cgroup v2 ${name}`);
  return text;
}
