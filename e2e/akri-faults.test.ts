import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { hasEnded, JOB, POD, SERVICE } from "../src/akri/controller/objects.ts";
import { instanceHash, instanceName } from "../src/akri/names.ts";
import { CONFIGURATION, INSTANCE } from "../src/akri/objects.ts";
import { controlledBy } from "../src/kube/objects.ts";
import { eventually } from "../src/testing/eventually.ts";
import { brokerPodSpec, CONTROLLER, serveAsAkri, startController, WITH_DEVICE } from "./akri/controller.ts";
import { AGENT_KUBECONFIG, type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { standInForAkri } from "./akri/stand-in-plugin.ts";
import { Cluster } from "./rig/cluster.ts";
import { slowTest } from "./rig/tiers.ts";

const NODE = "rig-node";
const BROKER_LIMIT_MS = 60_000;
const HEADLESS = { clusterIP: "None", ports: [{ port: 80 }] };

let cluster: Cluster;
let admin: AkriSetup["admin"];
let list: AkriSetup["list"];
beforeAll(async () => {
  cluster = await Cluster.up();
  ({ admin, list } = await setUpAkri(cluster));
}, 600_000);
afterAll(() => cluster?.down());

const at = (name) => ({ namespace: "default", name });
const instanceOf = (name, device = "a") => instanceName(name, instanceHash(device, NODE));
const finding = (...descriptions) => ({
  discoveryHandler: { name: "debugEcho", discoveryDetails: JSON.stringify({ descriptions }) },
});
const brokered = (container = {}) => ({
  ...finding("a"),
  brokerSpec: { brokerPodSpec: brokerPodSpec({ ...WITH_DEVICE, ...container }) },
  instanceServiceSpec: HEADLESS,
  configurationServiceSpec: HEADLESS,
});
const configure = (name, spec) => admin.create(CONFIGURATION, { metadata: at(name), spec });

/** The UIDs and container IDs that change if one of these Configurations' objects is deleted, replaced or restarted. */
async function identities(prefix = "") {
  const objects = await Promise.all([INSTANCE, POD, JOB, SERVICE].map((kind) => list(kind)));
  const entries = objects.flat().map(({ metadata: { name, uid, deletionTimestamp }, status }) => {
    const containers = status?.containerStatuses?.map(({ containerID }) => containerID);
    return [name, { uid, deletionTimestamp, containers, phase: status?.phase }];
  });
  return Object.fromEntries(entries.filter(([name]) => name.startsWith(prefix)));
}

const untilInstance = ({ metadata: { name, uid } }, device = "a") =>
  eventually(async () => {
    const { metadata } = await admin.get(INSTANCE, at(instanceOf(name, device)));
    expect([metadata.ownerReferences[0].uid, metadata.deletionTimestamp]).toEqual([uid, undefined]);
    return metadata;
  });

/** Waits for the device's Instance, a running broker and both Services, all owned by this Configuration's UID. */
async function untilBrokered(configuration, device = "a") {
  const { name, uid } = await untilInstance(configuration, device);
  const ownedBy = (uid) => ({ metadata: { ownerReferences: [{ uid }] } });
  await eventually(async () => {
    const pod = await admin.get(POD, at(`${name}-pod`));
    expect(pod).toMatchObject({ ...ownedBy(uid), status: { phase: "Running" } });
    expect(pod.metadata.deletionTimestamp).toBeUndefined();
    expect(await admin.get(SERVICE, at(`${name}-svc`))).toMatchObject(ownedBy(uid));
    const parent = configuration.metadata;
    expect(await admin.get(SERVICE, at(`${parent.name}-svc`))).toMatchObject(ownedBy(parent.uid));
  }, BROKER_LIMIT_MS);
}

const untilGone = (name) =>
  eventually(async () => {
    expect([await identities(`${name}-`), await admin.get(CONFIGURATION, at(name))]).toEqual([{}, undefined]);
    expect(cluster.sockets().filter((socket) => socket.includes(name))).toEqual([]);
  }, BROKER_LIMIT_MS);

/** Creates and deletes a marker Configuration. Watches are ordered, so all earlier changes have then been handled. */
async function untilAllHaveCaughtUp() {
  await configure("marker", { ...finding("a"), instanceServiceSpec: HEADLESS });
  const name = instanceOf("marker");
  await eventually(async () => expect(await admin.get(SERVICE, at(`${name}-svc`))).toBeDefined(), BROKER_LIMIT_MS);
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`]);
  await admin.delete(CONFIGURATION, at("marker"), {});
  await untilGone("marker");
}

test("a cluster as Akri left it is adopted, with its brokers still running", async () => {
  const name = instanceOf("old");
  const stopAkri = await standInForAkri(cluster, name);
  const served = { hash: instanceHash("a", NODE), node: NODE };
  const configuration = await configure("old", brokered());
  const instance = await serveAsAkri(admin, configuration, { ...served, usage: { 0: NODE } });
  const asAkri = (kind, name, labels, owner, spec) => {
    const ownerReferences = [{ ...controlledBy(owner, owner), blockOwnerDeletion: true }];
    const metadata = { ...at(name), labels: { app: name, controller: "akri.sh", ...labels }, ownerReferences };
    return admin.create(kind, { metadata, spec });
  };
  const [ofInstance, ofConfiguration] = [{ "akri.sh/instance": name }, { "akri.sh/configuration": "old" }];
  const pod = brokerPodSpec({ resources: { limits: { [`akri.sh/${name}`]: "1" } } });
  await asAkri(POD, `${name}-pod`, { ...ofInstance, ...ofConfiguration, "akri.sh/target-node": NODE }, instance, pod);
  await asAkri(SERVICE, `${name}-svc`, ofInstance, instance, { ...HEADLESS, selector: ofInstance });
  await asAkri(SERVICE, "old-svc", ofConfiguration, configuration, { ...HEADLESS, selector: ofConfiguration });

  const brokerJobSpec = { template: { spec: { ...brokerPodSpec({ command: ["true"] }), restartPolicy: "Never" } } };
  const batch = await serveAsAkri(
    admin,
    await configure("batch", { ...finding("a"), brokerSpec: { brokerJobSpec } }),
    served,
  );
  const ofBatch = { "akri.sh/instance": batch.metadata.name, "akri.sh/configuration": "batch" };
  await asAkri(JOB, `${batch.metadata.name}-1-job`, ofBatch, batch, brokerJobSpec);
  await admin.mergePatch(CONFIGURATION, at("batch"), { spec: { capacity: 2 } });
  await untilBrokered(configuration);
  await eventually(async () => expect((await list(POD)).filter(hasEnded)).toHaveLength(1));
  const before = await identities();

  await stopAkri();
  await cluster.install({ kubeconfig: AGENT_KUBECONFIG, akri: {} });
  await startController(cluster);
  await cluster.untilHeld("akri.sh/batch", ["batch-0"]);
  await untilAllHaveCaughtUp();
  expect(await identities()).toEqual(before);
  expect((await admin.get(INSTANCE, at(name))).spec.deviceUsage).toEqual({ [`${name}-0`]: NODE });
  await cluster.run("kubectl", "exec", `${name}-pod`, "--", "true");
});

describe("with brokers running", () => {
  const NAMES = ["git-x", "git-y", "git-z"];
  const registrations = (log) => log.match(/Got registration request.*akri\.sh\/git-/g)?.length ?? 0;

  test("100 edits of the labels and annotations of three Configurations at once change nothing", async () => {
    const log = await cluster.follow("kubelet");
    const sync = (name, revision) => {
      const marks = { revision: String(revision), [`only-in-${revision}`]: "" };
      return admin.apply(
        CONFIGURATION,
        { metadata: { ...at(name), labels: marks, annotations: marks }, spec: brokered() },
        "gitops",
      );
    };
    await Promise.all(NAMES.map(async (name) => untilBrokered(await sync(name, 0))));
    await eventually(async () => expect(registrations(await log())).toBe(2 * NAMES.length));
    const before = await identities();

    for (let revision = 1; revision <= 100; revision++) await Promise.all(NAMES.map((name) => sync(name, revision)));
    await untilAllHaveCaughtUp();
    expect(await identities()).toEqual(before);
    expect(registrations(await log())).toBe(2 * NAMES.length);
  });

  test("a spec edit changes only what it must", async () => {
    const [first, second] = ["a", "b"].map((device) => instanceOf("git-x", device));
    const changedBy = async (spec, untilDone) => {
      const before = await identities();
      await untilDone(await admin.mergePatch(CONFIGURATION, at("git-x"), { spec }));
      await untilAllHaveCaughtUp();
      const after = await identities();
      return Object.keys({ ...before, ...after })
        .filter((name) => !Bun.deepEquals(before[name], after[name]))
        .sort();
    };
    const ofSecond = [second, `${second}-pod`, `${second}-svc`];

    const hasTwoSlots = () => cluster.untilHeld(`akri.sh/${first}`, [`${first}-0`, `${first}-1`]);
    expect(await changedBy({ capacity: 2 }, hasTwoSlots)).toEqual([]);
    expect(await changedBy(finding("b", "a"), (edited) => untilBrokered(edited, "b"))).toEqual(ofSecond);
    const isGone = () => eventually(async () => expect(await identities(second)).toEqual({}));
    expect(await changedBy(finding("a"), isGone)).toEqual(ofSecond);
    const { brokerSpec } = brokered({ env: [{ name: "FPS", value: "30" }] });
    const hasNewBroker = () =>
      eventually(async () => {
        const shown = await cluster.run("kubectl", "exec", `${first}-pod`, "--", "sh", "-c", "echo $FPS");
        expect([shown, (await admin.get(POD, at(`${first}-pod`))).status.phase]).toEqual(["30", "Running"]);
      });
    expect(await changedBy({ brokerSpec }, hasNewBroker)).toEqual([`${first}-pod`]);
  });

  test("a Configuration that was deleted while the agent was down is cleaned up", async () => {
    await cluster.systemctl("stop", "devplugd");
    await admin.delete(CONFIGURATION, at("git-z"), {});
    expect((await admin.get(CONFIGURATION, at("git-z"))).metadata.finalizers).toEqual([NODE]);
    await cluster.systemctl("start", "devplugd");
    await untilGone("git-z");
  });
});

slowTest("a Configuration that is deleted and at once created again, 50 times, comes back whole", async () => {
  // As PID 1, sleep ignores SIGTERM, so the old broker outlasts its Configuration.
  const spec = brokered({ command: ["sleep", "3600"] });
  await untilBrokered(await configure("again", spec));
  let overlaps = 0;
  for (let round = 1; round <= 50; round++) {
    await admin.delete(CONFIGURATION, at("again"), {});
    const configuration = await eventually(() => configure("again", spec));
    // Every third round does not wait for its Instance, and every tenth waits for a running broker.
    if (round % 3 !== 0) await untilInstance(configuration);
    if ((await admin.get(POD, at(`${instanceOf("again")}-pod`)))?.metadata.deletionTimestamp) overlaps++;
    if (round % 10 === 0) await untilBrokered(configuration);
  }
  expect(overlaps).toBeGreaterThan(0);
  await admin.delete(CONFIGURATION, at("again"), {});
  await untilGone("again");
});

// These run last, since Kubernetes' components take up to half a minute to reconnect to a restarted API server.
describe("with brokers running", () => {
  test.each(["devplugd", "kubelet", CONTROLLER])("restarting %s deletes nothing", async (unit) => {
    const [before, log] = [await identities(), await cluster.follow("kubelet")];
    await cluster.systemctl("restart", unit);
    await untilAllHaveCaughtUp();
    // An exec succeeds only after a restarted kubelet has admitted the pod again.
    for (const { metadata } of await list(POD, "controller=akri.sh")) {
      await eventually(() => cluster.run("kubectl", "exec", metadata.name, "--", "true"));
    }
    expect(await identities()).toEqual(before);
    expect(await log()).not.toContain("Pod admission denied");
  });

  slowTest("an API server outage that costs the controller its Lease deletes nothing", async () => {
    const [before, log] = [await identities(), await cluster.follow(CONTROLLER)];
    await cluster.systemctl("stop", "apiserver");
    await eventually(async () => expect(await log()).toContain("no longer leading"));
    await cluster.systemctl("start", "apiserver");
    await eventually(async () => expect(await log()).toContain("in sync with the cluster"), BROKER_LIMIT_MS);
    await untilAllHaveCaughtUp();
    expect(await identities()).toEqual(before);
  });
});
