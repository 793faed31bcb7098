// Runs inside the rig: the agent's own traffic with the API server, for many nodes in one process.

import { $ } from "bun";
import { Membership } from "../../src/cluster/membership.ts";
import { DEVICE_OFFER } from "../../src/cluster/objects.ts";
import { offerStoreIn } from "../../src/cluster/offer-store.ts";
import { Offers } from "../../src/cluster/offers.ts";
import type { Summary } from "../../src/cluster/summary.ts";
import { parseConfig } from "../../src/config/config.ts";
import { KubeClient } from "../../src/kube/client.ts";
import { kubectlCredentials } from "../../src/kube/credentials.ts";
import { NODE } from "../../src/kube/node.ts";
import type { Fetch } from "../../src/kube/transport.ts";
import { systemClock as clock } from "../../src/runtime/clock.ts";
import { Problems } from "../../src/runtime/problems.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { report } from "./figures.ts";

const NODES = 1000;
const IDLE_SECONDS = 90;
const LIMIT_MS = 180_000;
const CONFIG = parseConfig([{ file: "bench", text: "cluster: {}" }]);

const access = await (await kubectlCredentials()).access();
const credentials = { access: async () => access };
const admin = new KubeClient(credentials, clock, { rate: { perSecond: 1000, burst: 1000 } });
const requests: { readonly at: number; readonly isWrite: boolean }[] = [];
const nodes: { problems: Problems; served: string; written: string }[] = [];

function join(nodeName: string): void {
  const problems = new Problems(() => {});
  const node = { problems, served: "", written: "" };
  const send: Fetch = async (url, init) => {
    const isWrite = init.method !== "GET";
    requests.push({ at: clock.now(), isWrite });
    const identity = { "impersonate-user": `system:node:${nodeName}`, "impersonate-group": "system:nodes" };
    const response = await fetch(url, { ...init, headers: { ...(init.headers as object), ...identity } });
    if (isWrite && response.ok) node.written = String(init.body);
    return response;
  };
  const offers = new Offers(offerStoreIn({ state: `/run/simulated/${nodeName}` }), problems);
  const summarise = async (seen: Summary["offers"]): Promise<Summary> => {
    const resource = {
      api: "device-plugin",
      registered: true,
      optional: false,
      healthy: 1,
      total: 1,
      allocatable: true,
    } as const;
    const resources = offers.selection.resources.map(({ name }) => ({ name, ...resource, problems: [] }));
    return { version: 1, agentVersion: "simulated", offers: seen, problems: [], resources };
  };
  const onOffersChange = async (): Promise<void> => {
    node.served = (await offers.resolve(CONFIG)).map(({ name }) => name).join();
  };
  const client = new KubeClient(credentials, clock, { send });
  new Membership({
    nodeName,
    client,
    clock,
    log() {},
    problems,
    offers,
    summarise,
    onOffersChange,
    gpuLabels: async () => ({ labels: {}, warnings: [] }),
    isOurs: () => false,
  });
  nodes.push(node);
}

function untilAll(isDone: (node: (typeof nodes)[number]) => boolean): Promise<void> {
  return eventually(async () => {
    await Bun.sleep(50);
    const waiting = nodes.filter((node) => !isDone(node));
    if (waiting.length > 0)
      throw new Error(`${waiting.length} nodes are behind: ${waiting[0]?.problems.list()[0]?.message}`);
  }, LIMIT_MS);
}

/** Counts every request that was sent, whatever became of it. */
async function measure(what: string, act: () => Promise<unknown>): Promise<void> {
  const start = clock.now();
  await act();
  const sent = requests.filter(({ at }) => at >= start);
  const peak = Math.max(
    0,
    ...Map.groupBy(sent, ({ at }) => Math.floor(at / 1000))
      .values()
      .map(({ length }) => length),
  );
  const writes = sent.filter(({ isWrite }) => isWrite).length;
  report(
    what,
    `${((clock.now() - start) / 1000).toFixed(1)} s`,
    `${writes} writes`,
    `${sent.length - writes} reads`,
    `peak ${peak}/s`,
  );
}

const specWith = (name: string): object => ({
  nodeSelector: { matchLabels: { simulated: "" } },
  resources: [{ name, paths: "/dev/null" }],
});
const names = Array.from({ length: NODES }, (_, index) => `simulated-${index}`);
await Promise.all(names.map((name) => admin.create(NODE, { metadata: { name, labels: { simulated: "" } } })));
await admin.create(DEVICE_OFFER, { metadata: { name: "simulated" }, spec: specWith("bench.test/first") });

await measure(`${NODES} nodes start, 50 a second, and report`, async () => {
  for (const name of names) await Bun.sleep(20).then(() => join(name));
  await untilAll(({ written }) => written.includes("first.present"));
});
await measure("Idle", () => Bun.sleep(IDLE_SECONDS * 1000));
await measure("An edited offer, until all have reported", async () => {
  await measure("An edited offer, until all serve it", async () => {
    await admin.mergePatch(DEVICE_OFFER, { name: "simulated" }, { spec: specWith("bench.test/second") });
    await untilAll(({ served }) => served.endsWith("second"));
  });
  await untilAll(({ written }) => written.includes("second.present"));
});
await $`systemctl kill --signal KILL apiserver; systemctl stop apiserver`;
await Bun.sleep(20_000);
await measure("The API server is away", () => Bun.sleep(10_000));
await measure("It is started, until all watch again, and 10 s more", async () => {
  await $`systemctl start apiserver`;
  await untilAll(({ problems }) => problems.list().length === 0);
  await Bun.sleep(10_000);
});
process.exit(0);
