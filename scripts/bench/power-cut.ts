import { rmSync } from "node:fs";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { deviceNumberIn, labelled, runningContainers } from "../../e2e/rig/containers.ts";
import { createClaim, setUpDra } from "../../e2e/rig/dra.ts";
import { Pod } from "../../e2e/rig/pods.ts";
import { type Bench, KUBELET_LISTENS, LIST_HELD, percentile, repeat, report, timesOf, wallClockMs } from "./figures.ts";

const CUTS = Number(process.env.POWER_CUTS ?? 200);
/** Starts kubelet's unit first and alone, as a person would, and not in one transaction with the agent's. */
const KUBELET_FIRST = process.env.KUBELET_FIRST !== undefined;
const POD_LIMIT_MS = 10_000;
/** No plugin can be sure to register sooner, so boots in which kubelet admits pods by then are counted apart. */
const HASTY_MS = 25;
const POLL_MS = 100;

const HELD = "boot.test/held";
const CLAIMED = "boot.test/claimed";
const PODS = { holder: { path: "/run/boot/held", minor: 3 }, claimant: { path: "/run/boot/claimed", minor: 5 } };
type PodName = keyof typeof PODS;
const POD_NAMES = Object.keys(PODS) as PodName[];

interface Boot {
  /** The pods that did not run with their device in time. */
  readonly lost: readonly PodName[];
  /** From the start of the units. */
  readonly runningMs: number;
  /** These three are from the moment that kubelet opened its socket. */
  readonly admissionMs: number;
  readonly listMs: number;
  readonly driverMs: number;
}

/** Boots the default install with 100 device plugin resources, the last of them held, and a held DRA resource. */
export const powerCut: Bench = async (cluster) => {
  for (const { path, minor } of Object.values(PODS)) await cluster.makeNode(path, 1, minor);
  await setUpDra(cluster, [CLAIMED]);
  const resources = [
    ...Array.from({ length: 99 }, (_, index) => ({ name: `boot.test/r${index}`, paths: "/dev/full" })),
    { name: HELD, paths: PODS.holder.path },
    { name: CLAIMED, api: "dra", paths: PODS.claimant.path },
  ];
  await cluster.install({ kubeconfig: "kubelet", resources });
  await createClaim(cluster, "claim", CLAIMED);
  for (const name of POD_NAMES) await startPod(cluster, name);

  const boots = await repeat(CUTS, async (turn) => {
    const boot = await cutAndBoot(cluster);
    if (boot.lost.length > 0) console.log(`Boot ${turn + 1}: ${JSON.stringify(boot)}`);
    for (const name of boot.lost) {
      await cluster.run("kubectl", "delete", "pod", name);
      await startPod(cluster, name);
    }
    return boot;
  });

  const [usual, hasty] = [false, true].map((is) => boots.filter(({ admissionMs }) => admissionMs <= HASTY_MS === is));
  const survived = (some: readonly Boot[] = []): string =>
    `${some.filter(({ lost }) => lost.length === 0).length} of ${some.length}`;
  const spread = (what: string, key: Exclude<keyof Boot, "lost">): void => {
    const values = boots.map((boot) => boot[key]);
    const cells = [Math.min(...values), percentile(values, 0.5), Math.max(...values)];
    report(`${what}, least / median / most`, `${cells.map(Math.round).join(" / ")} ms`);
  };
  report(`Boots after which both pods ran within ${POD_LIMIT_MS / 1000} s`, survived(usual));
  report(`The same where kubelet admitted pods within ${HASTY_MS} ms`, survived(hasty));
  report("Boots in which it did so within 500 ms", String(boots.filter(({ admissionMs }) => admissionMs < 500).length));
  spread("Boot to both pods running", "runningMs");
  spread("kubelet.sock to admission", "admissionMs");
  spread("kubelet.sock to the held list", "listMs");
  spread("kubelet.sock to its finding the DRA driver", "driverMs");

  await Pod.deleteAll(cluster);
  await cluster.run("kubectl", "delete", "resourceclaim", "claim");
  await cluster.install({});
  await cluster.systemctl("stop", "devplugd");
};

function startPod(cluster: Cluster, name: PodName): Promise<Pod> {
  if (name === "holder") return Pod.start(cluster, name, { [HELD]: 1 }, labelled(name));
  const container = { ...labelled(name), resources: { claims: [{ name: "device" }] } };
  return Pod.start(cluster, name, {}, container, { resourceClaims: [{ name: "device", resourceClaimName: "claim" }] });
}

async function cutAndBoot(cluster: Cluster): Promise<Boot> {
  await cluster.powerCut("devplugd");
  // The cluster tests delay the API server, so that kubelet admits pods late. This benchmark runs without that delay.
  rmSync(cluster.path("/run/distant-apiserver"));
  const log = await cluster.follow("kubelet");
  const start = wallClockMs();
  if (KUBELET_FIRST) await cluster.systemctl("start", "--no-block", "kubelet", "devplugd");
  else await cluster.boot("kubelet", "devplugd");

  let lost = POD_NAMES;
  while (lost.length > 0 && wallClockMs() - start < POD_LIMIT_MS - POLL_MS) {
    await Bun.sleep(POLL_MS);
    const containers = runningContainers(cluster);
    lost = POD_NAMES.filter((name) => {
      const { path, minor } = PODS[name];
      return !containers.some((one) => one.label === name && deviceNumberIn(cluster, one, path) === `1:${minor}`);
    });
  }
  const runningMs = wallClockMs() - start;
  const text = await log();
  const msUntil = (...words: string[]): number =>
    Math.min(...timesOf(text, ...words)) - Math.min(...timesOf(text, KUBELET_LISTENS));
  return {
    lost,
    runningMs,
    admissionMs: msUntil("SyncLoop ADD"),
    listMs: msUntil(LIST_HELD, HELD),
    driverMs: msUntil("OperationExecutor.RegisterPlugin started"),
  };
}
