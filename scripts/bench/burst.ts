import { linkSync, renameSync } from "node:fs";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, LIST_HELD, medianMs, repeat, report, timesOf, wallClockMs } from "./figures.ts";
import type { Subject } from "./subjects.ts";

const TURNS = 3;

/** Makes many nodes for one resource as fast as it can, then one for another. Both are timed until kubelet holds them. */
async function timeBurst(cluster: Cluster, subject: Subject, nodes: number): Promise<{ all: number; other: number }> {
  const { directory } = subject;
  await cluster.run("rm", "-rf", directory);
  await cluster.run("mkdir", "-p", directory);
  for (const name of ["tty", "other", "model", "spare"]) await cluster.makeNode(`${directory}/${name}`);
  await subject.serve({
    resources: ["tty", "other"].map((name, index) => ({
      name: subject.resource(index),
      paths: `${directory}/${name}*`,
    })),
  });
  await subject.untilHeld(2);

  const log = await cluster.follow("kubelet");
  const at = (name: string): string => cluster.path(`${directory}/${name}`);
  const [model, prefix] = [at("model"), at("tty")];
  const start = wallClockMs();
  // A hard link to a node is a node too, and takes one system call, as mknod does.
  for (let number = 0; number < nodes; number++) linkSync(model, `${prefix}${number}`);
  const end = wallClockMs();
  renameSync(at("spare"), at("other1"));
  await Bun.sleep(1000);
  const times = await eventually(async () => {
    const text = await log();
    const [all] = timesOf(text, LIST_HELD, subject.resource(0), `healthyCount=${nodes + 1}`);
    const [other] = timesOf(text, LIST_HELD, subject.resource(1), "healthyCount=2");
    if (!all || !other) throw new Error("kubelet does not hold every node");
    return { all: all - start, other: other - end };
  }, 60_000);
  await subject.stop();
  return times;
}

export const burst: Bench = async (cluster, subjects) => {
  for (const subject of subjects.filter(({ unit }) => unit === "shipped")) {
    for (const nodes of [500, 2000]) {
      const turns = await repeat(TURNS, () => timeBurst(cluster, subject, nodes));
      report(`Burst of ${nodes} nodes: first made to all held`, medianMs(turns.map(({ all }) => all)));
      report(`Burst of ${nodes} nodes: another resource's next node`, medianMs(turns.map(({ other }) => other)));
    }
  }
};
