import * as fc from "fast-check";
import { messageOf } from "../../src/runtime/errors.ts";
import { isServed } from "../../src/runtime/unix-socket.ts";
import { askAgents } from "../../src/status/control.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { ArrivingPods } from "./arriving-pods.ts";
import { type Cluster, DEVICE_PLUGINS } from "./cluster.ts";
import { hasDra, publishedIds, setUpDra } from "./dra.ts";
import { FAR_PATTERN, type Fault, SoakFaults, STICK_REPLICAS, STICKS } from "./soak-faults.ts";
import { REST_MS, type Usage, usageOf } from "./usage.ts";

const REGISTRY = "/var/lib/kubelet/plugins_registry";
const KUBELET_SOCKETS = [`${DEVICE_PLUGINS}/kubelet.sock`, "/var/lib/kubelet/pod-resources/kubelet.sock"];
const IDS = ["null", "null::1", "zero", "zero::1"];
const MAX_JITTER_MS = 500;
const SLOW_KUBELET_MS = 10_000;
const KUBELET_LIMIT_MS = 180_000;
const FIRST_POD_LIMIT_MS = 60_000;

/** The agent under test is killed in most rounds, so leaks show in a second one that never is. */
const WITNESS = "witness";

const jitter = fc.oneof(fc.nat(50), fc.nat(MAX_JITTER_MS));
const victim = fc.record({
  signal: fc.constantFrom("KILL", "TERM"),
  startAfterMs: jitter,
  /** Killed once more while it is starting. */
  killAgainAfterMs: fc.option(jitter, { nil: undefined, freq: 2 }),
});
const sometimes = fc.constantFrom(...Array<boolean>(5).fill(false), true);
const round = fc
  .record({
    kubelet: fc.option(victim, { nil: undefined, freq: 2 }),
    devplugd: fc.oneof({ arbitrary: victim, weight: 4 }, fc.constant("upgrade" as const), fc.constant(undefined)),
    faults: fc.record({ brokenDropIn: sometimes, hungMount: sometimes, readOnlyState: sometimes }),
    replug: sometimes,
  })
  // `install` refuses a broken config.
  .filter(
    ({ kubelet, devplugd, faults }) => !!(kubelet || devplugd) && !(devplugd === "upgrade" && faults.brokenDropIn),
  );

type Victim = typeof victim extends fc.Arbitrary<infer Drawn> ? Drawn : never;

export interface Sample {
  readonly round: number;
  readonly witness: Usage;
  readonly agent: Usage;
}

export interface SoakOptions {
  readonly rounds: number;
  readonly seed: number;
  /** Called after each tenth of the rounds. */
  readonly onSample?: (sample: Sample) => void;
  /** Called at once, while the journal still tells what happened. */
  readonly onFailure?: (failure: string) => void;
}

export interface SoakResult {
  readonly rounds: number;
  readonly failures: string[];
  /** How often each thing was done, and how many pods were created and containers checked. */
  readonly counts: Readonly<Record<string, number>>;
}

/**
 * Kills, starts and upgrades kubelet and the installed agent in random order, under faults and with pods arriving. It
 * checks what kubelet lists at the end of each round, while the faults still last, and the device of each container.
 */
export async function soak(cluster: Cluster, { rounds, seed, onSample, onFailure }: SoakOptions): Promise<SoakResult> {
  const [own, witnessed] = [resourcesOf("agent.test"), resourcesOf("witness.test")];
  const drivers = (await hasDra(cluster)) ? ["agent.test/dra", "witness.test/dra"] : [];
  if (drivers.length > 0) await setUpDra(cluster, drivers);
  const configOf = (resources: readonly object[], name: string | undefined): object => ({
    kubeconfig: "kubelet",
    resources: [...resources, ...(name ? [{ name, api: "dra", paths: "/dev/full", replicas: 2 }] : [])],
  });
  const node = new SoakFaults(cluster, { resources: own.slice(0, 1) });
  await node.setUp();
  await cluster.install({ ...configOf([...own.slice(1), node.sticks], drivers[0]), directories: node.directories });
  cluster.write("/run/witness.yaml", JSON.stringify(configOf(witnessed, drivers[1])));
  await cluster.startTwin(WITNESS, "Environment=DEVPLUGD_CONFIG=/run/witness.yaml");
  const witnessPid = await cluster.unitProperty(WITNESS, "MainPID");

  const failures: string[] = [];
  const counts: Record<string, number> = {};
  const count = (what: string): void => {
    counts[what] = (counts[what] ?? 0) + 1;
  };
  let done = 0;
  const fail = (what: string): void => {
    const failure = `round ${done + 1} of seed ${seed}: ${what}`;
    failures.push(failure);
    onFailure?.(failure);
  };
  async function untilKubeletListens(): Promise<void> {
    const startedAt = performance.now();
    await waitForKubelet(cluster, (log) => fail(`kubelet exited by itself:\n${log}`));
    if (performance.now() - startedAt > SLOW_KUBELET_MS) count("slow kubelet starts");
  }
  const check = (): Promise<void> =>
    eventually(() => untilKubeletListens().then(() => checkAllocatable(cluster, [...own, ...witnessed], drivers)));
  await check();

  const pods = await ArrivingPods.start(cluster, STICKS, (container) => {
    const stick = node.stickOf(container);
    if (stick && stick.promised !== stick.actual) {
      fail(`${container.label} has the stick ${stick.actual}, not ${stick.promised}`);
    }
    return stick !== undefined;
  });

  async function disturb(unit: string, fate: Victim | "upgrade" | undefined): Promise<void> {
    if (!fate) return;
    count(fate === "upgrade" ? fate : unit);
    if (fate !== "upgrade") return killAndStart(cluster, unit, fate);
    const { status, stderr } = await cluster.upgrade();
    if (status !== 0) throw new Error(`the upgrade failed: ${stderr}`);
  }

  for (const plan of await fc.sample(round, { seed, numRuns: rounds })) {
    const faults = (Object.keys(plan.faults) as Fault[]).filter((fault) => plan.faults[fault]);
    for (const what of [...faults, ...(plan.replug ? ["replug"] : [])]) count(what);
    const cures = await Promise.all(faults.map((fault) => node.inject(fault)));
    try {
      if (plan.replug) await node.replug();
      await Promise.all([disturb("kubelet", plan.kubelet), disturb("devplugd", plan.devplugd)]);
      // A slow kubelet must not use up the check's own time.
      await untilKubeletListens();
      await check();
    } catch (error) {
      fail(`${messageOf(error)}, after ${JSON.stringify(plan)}`);
    }
    await Promise.all(cures.map((cure) => cure()));
    done++;
    if (onSample && done % Math.ceil(rounds / 10) === 0) {
      await Bun.sleep(REST_MS);
      onSample({ round: done, witness: await usageOf(cluster, WITNESS), agent: await usageOf(cluster, "devplugd") });
    }
  }
  await eventually(() => {
    if (pods.inspected === 0) throw new Error("no pod has started");
  }, FIRST_POD_LIMIT_MS).finally(() => pods.stop());
  if ((await cluster.unitProperty(WITNESS, "MainPID")) !== witnessPid) failures.push("the witness was restarted");
  await cluster.systemctl("stop", WITNESS);
  await node.tearDown();
  return { rounds: done, failures, counts: { ...counts, pods: pods.created, containers: pods.inspected } };
}

/**
 * Waits until kubelet listens. After a kill it can first spend 3 s on each cgroup that a container has left behind. If it
 * exits by itself, `onExit` gets its last lines, and it is started again.
 */
async function waitForKubelet(cluster: Cluster, onExit: (log: string) => void): Promise<void> {
  await eventually(async () => {
    const served = await Promise.all(KUBELET_SOCKETS.map((socket) => isServed(cluster.path(socket))));
    if (served.every(Boolean)) return;
    const unit = await cluster.systemctl("show", "-p", "ActiveState,Job", "kubelet");
    if (/^ActiveState=(failed|inactive)$/m.test(unit) && /^Job=$/m.test(unit)) {
      onExit(await cluster.run("journalctl", "-q", "-u", "kubelet", "-n", "60"));
      await cluster.systemctl("start", "--no-block", "kubelet");
    }
    throw new Error(`kubelet does not listen: ${unit}`);
  }, KUBELET_LIMIT_MS);
}

interface SoakResource {
  readonly name: string;
  readonly registration: string;
}

function resourcesOf(domain: string): SoakResource[] {
  return ["direct", "direct", "plugin-watcher"].map((registration, index) => ({
    name: `${domain}/r${index}`,
    registration,
    paths: ["/dev/null", "/dev/zero", FAR_PATTERN],
    replicas: 2,
  }));
}

async function killAndStart(cluster: Cluster, unit: string, fate: Victim): Promise<void> {
  const end = (signal: string): Promise<string> =>
    cluster.run("sh", "-c", `systemctl kill --signal ${signal} ${unit}; systemctl stop ${unit}`);
  await end(fate.signal);
  await Bun.sleep(fate.startAfterMs);
  await cluster.systemctl("start", "--no-block", unit);
  if (fate.killAgainAfterMs === undefined) return;
  await Bun.sleep(fate.killAgainAfterMs);
  await end("KILL");
  await cluster.systemctl("start", "--no-block", unit);
}

async function checkAllocatable(
  cluster: Cluster,
  resources: readonly SoakResource[],
  drivers: readonly string[],
): Promise<void> {
  const view = await cluster.podResources.allocatable();
  for (const { name } of resources) {
    const held = [...(view.get(name) ?? [])].sort();
    if (!Bun.deepEquals(held, IDS)) throw new Error(`kubelet holds [${held}] of ${name}`);
  }
  const sticks = view.get(STICKS)?.size ?? 0;
  if (sticks !== 2 * STICK_REPLICAS) throw new Error(`kubelet holds ${sticks} replicas of ${STICKS}`);
  for (const [directory, route] of [
    [DEVICE_PLUGINS, "direct"],
    [REGISTRY, "plugin-watcher"],
  ]) {
    const sockets = cluster.sockets(directory);
    const expected =
      resources.filter(({ registration }) => registration === route).length + (route === "direct" ? 1 : drivers.length);
    if (sockets.length !== expected) throw new Error(`${directory} has the sockets [${sockets}]`);
  }
  if (drivers.length > 0) await checkDrivers(cluster, drivers);
}

/** Kubelet lists no DRA drivers, so this asks the agent, which reports one as registered only once kubelet says so. */
async function checkDrivers(cluster: Cluster, drivers: readonly string[]): Promise<void> {
  const resources = (await askAgents(cluster.path("/run/devplugd"), "status")).flatMap((agent) => agent.resources);
  for (const driver of drivers) {
    const state = resources.find(({ name }) => name === driver)?.state;
    const ids = await publishedIds(cluster, driver);
    if (state !== "registered" || ids.join() !== "full,full")
      throw new Error(`${driver} is ${state}, and has [${ids}]`);
  }
}
