// Usage: bun run bench [NAME...]. Needs root and an otherwise idle machine.

import { cpus } from "node:os";
import { Cluster } from "../../e2e/rig/cluster.ts";
import { exitWith } from "../failure.ts";
import { akriHotPlug, akriInstances } from "./akri-agent.ts";
import { akriController } from "./akri-controller.ts";
import { burst } from "./burst.ts";
import { cameras } from "./cameras.ts";
import { gpuPlacement, scan } from "./computing.ts";
import { allocate, idle, leaks, scale } from "./cost.ts";
import { dra } from "./dra.ts";
import { type Bench, report } from "./figures.ts";
import { fleet, manyNodes } from "./fleet.ts";
import { gpus } from "./gpus.ts";
import { powerCut } from "./power-cut.ts";
import { agentRestart, hotPlug, kubeletRestart } from "./recovery.ts";
import { replug } from "./replug.ts";
import { forgetResources, Subject } from "./subjects.ts";

const BENCHES: Record<string, Bench> = {
  kubeletRestart,
  hotPlug,
  agentRestart,
  allocate,
  idle,
  scale,
  burst,
  scan,
  gpus,
  gpuPlacement,
  powerCut,
  replug,
  leaks,
  dra,
  fleet,
  manyNodes,
  akriHotPlug,
  akriInstances,
  akriController,
  cameras,
};

const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BENCHES);
const unknown = names.find((name) => !Object.hasOwn(BENCHES, name));
if (unknown) exitWith(`There is no benchmark ${unknown}; there are ${Object.keys(BENCHES).join(", ")}`);

await Cluster.with(async (cluster) => {
  console.log(
    `${await cluster.run("kubelet", "--version")}, Bun ${Bun.version}, ${cpus().length} x ${cpus()[0]?.model}`,
  );
  const subjects = await Subject.all(cluster);
  report("Times are medians", ...subjects.map(({ unit }) => unit));
  for (const name of names) {
    await BENCHES[name]?.(cluster, subjects).catch((cause: unknown) => {
      throw new Error(`The benchmark ${name} failed`, { cause });
    });
    await forgetResources(cluster);
  }
}).catch(exitWith);
