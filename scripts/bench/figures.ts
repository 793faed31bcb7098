import type { Cluster } from "../../e2e/rig/cluster.ts";
import type { Usage } from "../../e2e/rig/usage.ts";
import type { Subject } from "./subjects.ts";

export type Bench = (cluster: Cluster, subjects: readonly Subject[]) => Promise<void>;

export function report(what: string, ...cells: readonly string[]): void {
  console.log(`${what.padEnd(62)}${cells.map((cell) => cell.padStart(16)).join("")}`);
}

export function percentile(values: readonly number[], share: number): number {
  const value = values.toSorted((one, other) => one - other)[Math.ceil(values.length * share) - 1];
  if (value === undefined || Number.isNaN(value)) throw new Error("there is no measurement");
  return value;
}

export function medianMs(values: readonly number[]): string {
  return `${percentile(values, 0.5).toFixed(1)} ms`;
}

export function memory({ residentMiB, privateMiB }: Usage): string {
  return `${residentMiB.toFixed(1)} / ${privateMiB.toFixed(1)}`;
}

export function wallClockMs(): number {
  return performance.timeOrigin + performance.now();
}

export const KUBELET_LISTENS = "Starting device plugin registration server";
export const LIST_HELD = "Processed device updates for resource";
export const LIST_LOST = "Endpoint became unhealthy";

/** The timestamps of kubelet's log lines that contain all these words. */
export function timesOf(log: string, ...words: readonly string[]): number[] {
  const year = new Date().getFullYear();
  return log
    .split("\n")
    .filter((line) => words.every((word) => line.includes(word)))
    .map((line) => {
      const [, month, day, time, fraction] = /^\w(\d\d)(\d\d) ([\d:]{8})(\.\d+)/.exec(line) ?? [];
      return new Date(`${year}-${month}-${day}T${time}`).getTime() + Number(fraction) * 1000;
    });
}

/** Measures the subjects in turn, so that none disturbs another. */
export async function inTurn<T>(subjects: readonly Subject[], measure: (subject: Subject) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  for (const subject of subjects) {
    results.push(await measure(subject));
    await subject.stop();
  }
  return results;
}

export async function repeat<T>(times: number, measure: (turn: number) => Promise<T>): Promise<T[]> {
  const results: T[] = [];
  for (let turn = 0; turn < times; turn++) results.push(await measure(turn));
  return results;
}
