import * as fc from "fast-check";
import { messageOf } from "../../src/runtime/errors.ts";
import { askAgents } from "../../src/status/control.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Cluster, DEVICE_PLUGINS } from "./cluster.ts";
import { DRA_KUBECONFIG, hasDra, publishedIds, setUpDra } from "./dra.ts";
import { REST_MS, type Usage, usageOf } from "./usage.ts";

const REGISTRY = "/var/lib/kubelet/plugins_registry";
const IDS = ["null", "null::1", "zero", "zero::1"];
const MAX_JITTER_MS = 500;

/** The agent under test is killed in most rounds, so leaks show in a second one that never is. */
const WITNESS = "witness";

const jitter = fc.oneof(fc.nat(50), fc.nat(MAX_JITTER_MS));
const victim = fc.record({
  signal: fc.constantFrom("KILL", "TERM"),
  startAfterMs: jitter,
  /** Killed once more while it is starting. */
  killAgainAfterMs: fc.option(jitter, { nil: undefined, freq: 2 }),
});
const round = fc
  .record({ kubelet: victim, devplugd: victim }, { requiredKeys: [] })
  .filter((victims) => Object.keys(victims).length > 0);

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
}

/** Kills and starts kubelet and the installed agent in random order, and checks what kubelet lists after each round. */
export async function soak(
  cluster: Cluster,
  { rounds, seed, onSample }: SoakOptions,
): Promise<{ rounds: number; failures: string[] }> {
  const [own, witnessed] = [resourcesOf("agent.test"), resourcesOf("witness.test")];
  const drivers = (await hasDra(cluster)) ? ["agent.test/dra", "witness.test/dra"] : [];
  if (drivers.length > 0) await setUpDra(cluster, drivers);
  const configOf = (resources: readonly SoakResource[], name: string | undefined): object => ({
    kubeconfig: DRA_KUBECONFIG,
    resources: [...resources, ...(name ? [{ name, api: "dra", paths: "/dev/full", replicas: 2 }] : [])],
  });
  await cluster.install(configOf(own, drivers[0]));
  cluster.write("/run/witness.yaml", JSON.stringify(configOf(witnessed, drivers[1])));
  await cluster.startTwin(WITNESS, "Environment=DEVPLUGD_CONFIG=/run/witness.yaml");
  const witnessPid = await cluster.unitProperty(WITNESS, "MainPID");

  const failures: string[] = [];
  let done = 0;
  for (const victims of await fc.sample(round, { seed, numRuns: rounds })) {
    await Promise.all(Object.entries(victims).map(([unit, fate]) => killAndStart(cluster, unit, fate)));
    done++;
    try {
      await eventually(() => checkAllocatable(cluster, [...own, ...witnessed], drivers));
    } catch (error) {
      failures.push(`round ${done} of seed ${seed}, ${JSON.stringify(victims)}: ${messageOf(error)}`);
    }
    if (onSample && done % Math.ceil(rounds / 10) === 0) {
      await Bun.sleep(REST_MS);
      onSample({ round: done, witness: await usageOf(cluster, WITNESS), agent: await usageOf(cluster, "devplugd") });
    }
  }
  if ((await cluster.unitProperty(WITNESS, "MainPID")) !== witnessPid) failures.push("the witness was restarted");
  await cluster.systemctl("stop", WITNESS);
  return { rounds: done, failures };
}

interface SoakResource {
  readonly name: string;
  readonly registration: string;
}

function resourcesOf(domain: string): SoakResource[] {
  return ["direct", "direct", "plugin-watcher"].map((registration, index) => ({
    name: `${domain}/r${index}`,
    registration,
    paths: ["/dev/null", "/dev/zero"],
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
  for (const [directory, route] of [
    [DEVICE_PLUGINS, "direct"],
    [REGISTRY, "plugin-watcher"],
  ]) {
    const sockets = cluster.sockets(directory);
    const expected =
      resources.filter(({ registration }) => registration === route).length + (route === "direct" ? 0 : drivers.length);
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
