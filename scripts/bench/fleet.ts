import { rmSync } from "node:fs";
import { adminClient, EVENT } from "../../e2e/rig/api.ts";
import { apply, offer, setUpOffers } from "../../e2e/rig/offers.ts";
import { Pod } from "../../e2e/rig/pods.ts";
import { cpuSecondsOf, usageOf } from "../../e2e/rig/usage.ts";
import { DEVICE_OFFER } from "../../src/cluster/objects.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, LIST_HELD, medianMs, memory, repeat, report, timesOf, wallClockMs } from "./figures.ts";

const NAME = "fleet.test/stick";
const ROUNDS = 9;
const IDLE_SECONDS = 90;
const CLUSTER = { kubeconfig: "kubelet", cluster: {} };

/** What `cluster:` costs one agent, and how quickly it follows the cluster and tells it. */
export const fleet: Bench = async (cluster) => {
  await setUpOffers(cluster);
  const tenOf = (domain: string): object[] =>
    Array.from({ length: 10 }, (_, index) => ({ name: `${domain}/r${index}`, paths: "/dev/null" }));
  await apply(cluster, offer("ten", tenOf("fleet.test")));
  await cluster.install(CLUSTER);
  cluster.write("/run/plain.yaml", JSON.stringify({ resources: tenOf("plain.test") }));
  await cluster.startTwin("plain", "Environment=DEVPLUGD_CONFIG=/run/plain.yaml");
  await Bun.sleep(20_000);
  const units = ["plain", "devplugd"];
  const before = units.map((unit) => cpuSecondsOf(cluster, unit));
  await Bun.sleep(IDLE_SECONDS * 1000);
  const shares = units.map(
    (unit, index) => (100 * (cpuSecondsOf(cluster, unit) - (before[index] ?? 0))) / IDLE_SECONDS,
  );
  report("Idle without and with cluster, share of a core", ...shares.map((share) => `${share.toFixed(3)} %`));
  report(
    "The same, resident / private MiB",
    ...(await Promise.all(units.map((unit) => usageOf(cluster, unit)))).map(memory),
  );
  await cluster.systemctl("stop", "plain");

  const admin = await adminClient(cluster);
  const paths = Array.from({ length: ROUNDS }, (_, round) => `/run/fleet/d${round}`);
  for (const path of paths) await cluster.makeNode(path);
  const edits = await repeat(ROUNDS, async (round) => {
    const log = await cluster.follow("kubelet");
    const start = wallClockMs();
    await admin.mergePatch(
      DEVICE_OFFER,
      { name: "ten" },
      { spec: { resources: [{ name: NAME, paths: paths.slice(0, round + 1) }] } },
    );
    await Bun.sleep(1000);
    return Math.min(...timesOf(await log(), LIST_HELD, NAME, `healthyCount=${round + 1}`)) - start;
  });
  report(
    "An offer is edited, until kubelet holds the list",
    medianMs(edits),
    `most ${Math.max(...edits).toFixed(0)} ms`,
  );

  const events = await repeat(ROUNDS, async (round) => {
    const name = `holder-${round}`;
    await Pod.start(cluster, name, { [NAME]: 1 });
    const held = await cluster.run("kubectl", "exec", name, "--", "sh", "-c", "ls /run/fleet/*");
    const start = wallClockMs();
    rmSync(cluster.path(held));
    await eventually(async () => {
      const [page] = await Array.fromAsync(
        admin.list(EVENT, { fieldSelector: `involvedObject.name=${name},reason=DeviceLost` }),
      );
      if (!page?.items.length) throw new Error("there is no Event");
    });
    const elapsed = wallClockMs() - start;
    await Pod.deleteAll(cluster);
    return elapsed;
  });
  report(
    "A device is pulled, until its pod's Event is listed",
    medianMs(events),
    `most ${Math.max(...events).toFixed(0)} ms`,
  );
  await admin.delete(DEVICE_OFFER, { name: "ten" }, {});
  await cluster.install({});
  await cluster.systemctl("stop", "devplugd");
};

/** The load of many nodes on the API server. The controllers are stopped, or they would mark every one as unreachable. */
export const manyNodes: Bench = async (cluster) => {
  await setUpOffers(cluster);
  await cluster.systemctl("stop", "controllers", "scheduler");
  const command = [process.execPath, `${import.meta.dir}/simulated-nodes.ts`];
  console.log(await cluster.run("prlimit", "--nofile=16384", "env", "BUN_CONFIG_MAX_HTTP_REQUESTS=16384", ...command));
  await cluster.run("kubectl", "delete", "--raw", "/api/v1/nodes?labelSelector=simulated");
  await cluster.systemctl("start", "controllers", "scheduler");
};
