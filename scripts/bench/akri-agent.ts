import { AGENT_KUBECONFIG, type AkriSetup, setUpAkri } from "../../e2e/akri/setup.ts";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { LoopDevices } from "../../e2e/rig/loop-devices.ts";
import { cpuSecondsOf, usageOf } from "../../e2e/rig/usage.ts";
import { CONFIGURATION, INSTANCE } from "../../src/akri/objects.ts";
import { Informer } from "../../src/kube/informer.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { Problems } from "../../src/runtime/problems.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, medianMs, memory, repeat, report } from "./figures.ts";

const PLUGS = 21;
const QUIET_MS = 300;
const INSTANCES = 100;
const SETTLE_SECONDS = 10;
const IDLE_SECONDS = 90;

/** Runs `measure` while the shipped unit serves one udev Configuration, over real loop devices that it can plug in. */
async function withLoopDevices(
  cluster: Cluster,
  amount: number,
  measure: (akri: AkriSetup, plugs: (() => void)[]) => Promise<void>,
): Promise<void> {
  using loops = new LoopDevices();
  const numbers = loops.unusedNumbers(amount);
  const akri = await setUpAkri(cluster);
  await cluster.install({ kubeconfig: AGENT_KUBECONFIG, akri: {} });
  const metadata = { namespace: "default", name: "bench" };
  const discoveryDetails = JSON.stringify({ udevRules: ['SUBSYSTEM=="block", KERNEL=="loop7???"'] });
  await akri.admin.create(CONFIGURATION, { metadata, spec: { discoveryHandler: { name: "udev", discoveryDetails } } });
  const finalizers = async (): Promise<readonly string[] | undefined> =>
    (await akri.admin.get(CONFIGURATION, metadata))?.metadata.finalizers;
  try {
    await until("served", async () => (await finalizers()) !== undefined);
    await measure(
      akri,
      numbers.map((number) => () => loops.add(number)),
    );
  } finally {
    await akri.admin.delete(CONFIGURATION, metadata, {});
    await until("deleted", async () => (await finalizers()) === undefined);
    await cluster.systemctl("stop", "devplugd");
  }
}

function until(what: string, condition: () => Promise<boolean>): Promise<void> {
  return eventually(async () => {
    if (!(await condition())) throw new Error(`the Configuration is not ${what}`);
  }, 60_000);
}

/** Times from creating a loop device until a watch on the API server reports its Instance. */
export const akriHotPlug: Bench = (cluster) =>
  withLoopDevices(cluster, PLUGS, async ({ admin }, plugs) => {
    let created = Promise.withResolvers<number>();
    const instances = new Informer({
      client: admin,
      clock: systemClock,
      problems: new Problems(console.error),
      kind: INSTANCE,
      keep: (instance) => instance,
      onChange: (_, __, previous) => previous ?? created.resolve(performance.now()),
    });
    const times = await repeat(PLUGS, async (turn) => {
      await Bun.sleep(QUIET_MS);
      created = Promise.withResolvers();
      const start = performance.now();
      plugs[turn]?.();
      return (await created.promise) - start;
    });
    await instances.stop();
    report("Akri: device appears to Instance created", medianMs(times));
  });

export const akriInstances: Bench = (cluster) =>
  withLoopDevices(cluster, INSTANCES, async ({ list }, plugs) => {
    for (const plug of plugs) plug();
    await until("registered", async () => (await cluster.held("akri.sh/bench")).length === INSTANCES);
    await until("written", async () => (await list(INSTANCE)).length === INSTANCES);
    const reportMemory = async (when: string): Promise<void> => {
      const what = `Akri: ${INSTANCES} Instances, ${when}, resident / private MiB`;
      report(what, memory(await usageOf(cluster, "devplugd")));
    };
    await Bun.sleep(SETTLE_SECONDS * 1000);
    await reportMemory("new");
    const before = cpuSecondsOf(cluster, "devplugd");
    await Bun.sleep(IDLE_SECONDS * 1000);
    const share = (100 * (cpuSecondsOf(cluster, "devplugd") - before)) / IDLE_SECONDS;
    await reportMemory("idle");
    report(`Akri: ${INSTANCES} Instances, idle, share of a core`, `${share.toFixed(3)} %`);
  });
