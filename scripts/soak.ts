// Usage: bun run soak [ROUNDS] [SEED]. K8S picks the Kubernetes version.

import { Cluster } from "../e2e/rig/cluster.ts";
import { type Sample, soak } from "../e2e/rig/soak.ts";
import type { Usage } from "../e2e/rig/usage.ts";
import { messageOf } from "../src/runtime/errors.ts";
import { exitWith } from "./failure.ts";

/** Allows for connections that are briefly open during a sample. A leak of one per round would far exceed it. */
const SPARE_DESCRIPTORS = 3;
const SPARE_MEMORY = 1.1;

const [rounds = 100, seed = Date.now() % 1e6] = process.argv.slice(2).map(Number);
if (!(rounds >= 10 && Number.isInteger(seed))) exitWith("Usage: bun run soak [ROUNDS, at least 10] [SEED]");

const describe = ({ descriptors, residentMiB, privateMiB }: Usage): string =>
  `${descriptors} descriptors, ${residentMiB.toFixed(1)} MiB resident, ${privateMiB.toFixed(1)} private`;

const samples: Sample[] = [];
const { failures, counts } = await Cluster.with(async (cluster) => {
  console.log(`${rounds} rounds with seed ${seed} on ${await cluster.run("kubelet", "--version")}`);
  return soak(cluster, {
    rounds,
    seed,
    onFailure(failure) {
      const journal = cluster.run("journalctl", "-q", "-o", "short-precise", "-u", "devplugd*", "--since", "-15s");
      void journal.catch(messageOf).then((lines) => console.log(`${failure}\n${lines}`));
    },
    onSample(sample) {
      samples.push(sample);
      console.log(
        `round ${sample.round}: never killed: ${describe(sample.witness)}; killed: ${describe(sample.agent)}`,
      );
    },
  });
}).catch(exitWith);

console.log(
  Object.entries(counts)
    .map(([what, count]) => `${what}: ${count}`)
    .join(", "),
);
const [first, last] = [samples[0]?.witness, samples.at(-1)?.witness];
if (first && last) {
  if (last.descriptors > first.descriptors + SPARE_DESCRIPTORS) failures.push("descriptors grew");
  if (last.residentMiB > first.residentMiB * SPARE_MEMORY) failures.push("memory grew by more than 10 %");
}
console.log(
  failures.length > 0
    ? failures.join("\n")
    : "No resource was lost, no pod got a wrong device, no socket strayed, and nothing grew.",
);
process.exit(failures.length > 0 ? 1 : 0);
