import { renameSync, rmSync } from "node:fs";
import { adminClient } from "../../e2e/rig/api.ts";
import { createClaim, setUpDra } from "../../e2e/rig/dra.ts";
import { usageOf } from "../../e2e/rig/usage.ts";
import { type ResourceSlice, SLICE } from "../../src/dra/objects.ts";
import { Informer } from "../../src/kube/informer.ts";
import { DRAPlugin } from "../../src/rpc/gen/dra/v1_pb.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { call, openClient } from "../../src/standin/grpc.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, inTurn, medianMs, memory, repeat, report } from "./figures.ts";

const REGISTRY = "/var/lib/kubelet/plugins_registry";
const IDLE_MS = 15_000;

/** Times are as a watch on the API server sees them. */
export const dra: Bench = async (cluster, subjects) => {
  const agents = subjects.filter(({ unit }) => unit === "shipped");
  await setUpDra(
    cluster,
    agents.map((subject) => subject.resource()),
  );
  const changes: { at: number; devices?: number }[] = [];
  const informer = new Informer<ResourceSlice>({
    client: await adminClient(cluster),
    clock: systemClock,
    onError() {},
    kind: SLICE,
    keep: (slice) => slice,
    onChange: (_, slice) => changes.push({ at: performance.now(), devices: slice?.spec.devices?.length }),
  });
  /** Returns the time at which a slice had that many devices; undefined waits for its deletion. */
  const when = (devices: number | undefined): Promise<number> =>
    eventually(() => {
      const [change] = changes.splice(0, changes.findIndex((one) => one.devices === devices) + 1).slice(-1);
      if (!change) throw new Error(`no slice has had ${devices} devices`);
      return change.at;
    });

  await inTurn(agents, async (subject) => {
    const name = subject.resource();
    await cluster.run("rm", "-rf", subject.directory);
    await cluster.makeNode(`${subject.directory}/d1`);
    await subject.serve({
      kubeconfig: "kubelet",
      resources: [{ name, api: "dra", paths: `${subject.directory}/*` }],
    });
    await when(1);

    const wipes = await repeat(11, async () => {
      await cluster.systemctl("restart", "kubelet");
      const wipedAt = await when(undefined);
      return (await when(1)) - wipedAt;
    });
    report("DRA: slice wiped by kubelet to slice back", medianMs(wipes));

    const plugs = await repeat(21, async () => {
      const plugged = cluster.path(`${subject.directory}/plugged`);
      await cluster.makeNode("/run/bench/spare");
      const start = performance.now();
      renameSync(cluster.path("/run/bench/spare"), plugged);
      const elapsed = (await when(2)) - start;
      rmSync(plugged);
      await when(1);
      return elapsed;
    });
    report("DRA: device appears to slice stored", medianMs(plugs));

    report("DRA: preparing a claim", medianMs(await timePrepares(name)));
    await Bun.sleep(IDLE_MS);
    report(`DRA: slices written in ${IDLE_MS / 1000} idle seconds`, String(changes.length));
    report("DRA: idle with 1 resource, resident / private MiB", memory(await usageOf(cluster, subject.unit)));
  });
  await informer.stop();

  /** The claim is allocated by hand, so that the call is the only thing timed. */
  async function timePrepares(resource: string): Promise<number[]> {
    await createClaim(cluster, "bench", resource);
    const [{ spec } = { spec: undefined }] = informer.values();
    const results = [
      { request: "main", driver: spec?.driver, pool: spec?.pool.name, device: spec?.devices?.[0]?.name },
    ];
    const patch = JSON.stringify({ status: { allocation: { devices: { results } } } });
    const allocate = ["patch", "resourceclaim", "bench", "--subresource", "status", "--type", "merge", "-p", patch];
    const uid = await cluster.run("kubectl", ...allocate, "-o", "jsonpath={.metadata.uid}");
    const claims = [{ namespace: "default", name: "bench", uid }];
    // Kubelet's identity may read only the claims of its node's pods, and no pod has this one.
    await cluster.run("kubectl", "create", "role", "bench", "--verb", "get", "--resource", "resourceclaims");
    await cluster.run("kubectl", "create", "rolebinding", "bench", "--role", "bench", "--group", "system:nodes");
    const client = openClient(cluster.path(`${REGISTRY}/${cluster.sockets(REGISTRY)[0]}`));
    const times = await repeat(51, async () => {
      const start = performance.now();
      const reply = await call(client, DRAPlugin.method.nodePrepareResources, { claims });
      const elapsed = performance.now() - start;
      if (reply.claims[uid]?.error !== "") throw new Error(reply.claims[uid]?.error);
      await call(client, DRAPlugin.method.nodeUnprepareResources, { claims });
      return elapsed;
    });
    client.close();
    await cluster.run("kubectl", "delete", "resourceclaim,role,rolebinding", "bench");
    return times;
  }
};
