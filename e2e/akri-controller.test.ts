import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { JOB, POD, SERVICE } from "../src/akri/controller/objects.ts";
import { CONFIGURATION, type Configuration, INSTANCE } from "../src/akri/objects.ts";
import { LEASE } from "../src/kube/leader.ts";
import { NODE } from "../src/kube/node.ts";
import { eventually } from "../src/testing/eventually.ts";
import { brokerPodSpec, CONTROLLER, serveAsAkri, startController, WITH_DEVICE, writeCount } from "./akri/controller.ts";
import { type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { EVENT } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { slowTest } from "./rig/tiers.ts";

const FLAGS = "--listen 127.0.0.1:9401 --node-grace-period 3";

let cluster: Cluster;
let admin: AkriSetup["admin"];
let list: AkriSetup["list"];
beforeAll(async () => {
  cluster = await Cluster.up();
  await cluster.run("sh", "-c", `${BINARY} manifests akri | kubectl apply -f -`);
  ({ admin, list } = await setUpAkri(cluster));
  await startController(cluster, FLAGS);
}, 600_000);
afterAll(() => cluster?.down());

const at = (name) => ({ namespace: "default", name });
const configure = (name, spec) => admin.create(CONFIGURATION, { metadata: at(name), spec });
const editSpec = (name, spec) => admin.mergePatch(CONFIGURATION, at(name), { spec });
const names = async (kind, selector) => (await list(kind, selector)).map(({ metadata }) => metadata.name);
const untilNames = (kind, selector, expected) =>
  eventually(async () => expect(await names(kind, selector)).toEqual(expected));
const metricsOf = (port) => cluster.run("busybox", "wget", "-qO-", `http://127.0.0.1:${port}/metrics`);

const until = (kind, name, shape = {}) =>
  eventually(async () => {
    const object = await admin.get(kind, at(name));
    expect(object).toMatchObject(shape);
    return object;
  });

const untilWarned = (name, pattern) =>
  eventually(async () => {
    const events = (await list(EVENT)).filter(
      ({ involvedObject, message }) => involvedObject.name === name && pattern.test(message),
    );
    expect(events).toMatchObject([{ type: "Warning", involvedObject: { kind: "Configuration" } }]);
  });

async function setReady(name, status) {
  const patch = JSON.stringify({ status: { conditions: [{ type: "Ready", status }] } });
  await cluster.run("kubectl", "patch", "node", name, "--subresource", "status", "-p", patch);
}

const addNode = (name) =>
  admin.create(NODE, { metadata: { name }, status: { conditions: [{ type: "Ready", status: "True" }] } });

test("the unit is one that systemd finds no fault with, and runs without root", async () => {
  const verdict = await cluster.attempt("systemd-analyze", "verify", `/etc/systemd/system/${CONTROLLER}.service`);
  expect(verdict).toEqual({ status: 0, stdout: "", stderr: "" });
  const pid = await cluster.unitProperty(CONTROLLER, "MainPID");
  expect(Number(await cluster.run("ps", "-o", "uid=", "-p", pid))).toBeGreaterThan(0);
});

describe("a Pod broker", () => {
  const [POD_NAME, SELECTOR] = ["cam-aaaaaa-pod", "akri.sh/configuration=cam"];
  const ports = [{ name: "grpc", port: 80 }];
  const running = { status: { phase: "Running" } };
  const uidOf = async (kind, name) => (await admin.get(kind, at(name))).metadata.uid;

  test("runs on its Instance's node, behind both Services, with Akri's names and labels", async () => {
    const configuration = await configure("cam", {
      brokerSpec: { brokerPodSpec: brokerPodSpec() },
      instanceServiceSpec: { ports },
      configurationServiceSpec: { ports },
    });
    const instance = await serveAsAkri(admin, configuration, { hash: "aaaaaa", node: "rig-node" });
    const ownedBy = ({ kind, metadata: { name, uid } }) => [
      { apiVersion: "akri.sh/v0", kind, name, uid, controller: true, blockOwnerDeletion: true },
    ];
    const pod = await until(POD, POD_NAME, running);
    expect(pod.metadata.ownerReferences).toEqual(ownedBy(instance));
    expect(pod.metadata.labels).toEqual({
      app: POD_NAME,
      controller: "akri.sh",
      "akri.sh/configuration": "cam",
      "akri.sh/instance": "cam-aaaaaa",
      "akri.sh/target-node": "rig-node",
    });
    for (const [name, owner, label] of [
      ["cam-aaaaaa-svc", instance, { "akri.sh/instance": "cam-aaaaaa" }],
      ["cam-svc", configuration, { "akri.sh/configuration": "cam" }],
    ]) {
      const { metadata, spec } = await until(SERVICE, name);
      expect(metadata.labels).toEqual({ app: name, controller: "akri.sh", ...label });
      expect(metadata.ownerReferences).toEqual(ownedBy(owner));
      expect(spec.selector).toEqual({ controller: "akri.sh", ...label });
    }
    expect(await metricsOf(9401)).toContain('akri_broker_pod_count{configuration="cam",node="rig-node"} 1');
  });

  test("outlives an edit that the server would refuse, which gets a Warning Event", async () => {
    const before = [await uidOf(POD, POD_NAME), await uidOf(SERVICE, "cam-svc")];
    await editSpec("cam", {
      brokerSpec: { brokerPodSpec: brokerPodSpec({ name: "Not_A_Name" }) },
      configurationServiceSpec: { ports: [{ port: 70_000 }] },
    });
    await untilWarned("cam", /Pod.*containers\[0\]\.name: Invalid value: "Not_A_Name"/);
    await untilWarned("cam", /Service.*port: Invalid value: 70000/);
    await editSpec("cam", { brokerSpec: { brokerPodSpec: brokerPodSpec() }, configurationServiceSpec: { ports } });
    expect([await uidOf(POD, POD_NAME), await uidOf(SERVICE, "cam-svc")]).toEqual(before);
    expect((await admin.get(POD, at(POD_NAME))).metadata.deletionTimestamp).toBeUndefined();
  });

  test("is replaced when its spec changes, and a Service is updated at the same address", async () => {
    const { metadata, spec } = await admin.get(SERVICE, at("cam-svc"));
    const env = [{ name: "FPS", value: "30" }];
    await editSpec("cam", {
      brokerSpec: { brokerPodSpec: brokerPodSpec({ env }) },
      configurationServiceSpec: { ports: [{ port: 81 }] },
    });
    await until(POD, POD_NAME, { ...running, spec: { containers: [{ env }] } });
    const updated = { metadata: { uid: metadata.uid }, spec: { clusterIP: spec.clusterIP, ports: [{ port: 81 }] } };
    await until(SERVICE, "cam-svc", updated);
  });

  test("has its Service replaced where an update cannot do", async () => {
    await editSpec("cam", { instanceServiceSpec: { clusterIP: "None" } });
    await until(SERVICE, "cam-aaaaaa-svc", { spec: { clusterIP: "None" } });
  });

  test("comes back after it has ended", async () => {
    const spec = { ...brokerPodSpec({ command: ["false"] }), restartPolicy: "Never" };
    await editSpec("cam", { brokerSpec: { brokerPodSpec: spec } });
    const { metadata } = await until(POD, POD_NAME, { status: { phase: "Failed" } });
    await eventually(async () => expect(await uidOf(POD, POD_NAME)).not.toBe(metadata.uid));
  });

  test("goes with its Instance, and so do the Services", async () => {
    await admin.delete(INSTANCE, at("cam-aaaaaa"), {});
    await untilNames(POD, SELECTOR, []);
    await admin.mergePatch(INSTANCE, at("cam-aaaaaa"), { metadata: { finalizers: null } });
    await untilNames(SERVICE, "controller=akri.sh", []);
  });
});

test("an object of someone else's that has a broker's name is reported and left alone", async () => {
  const theirs = await admin.create(SERVICE, { metadata: at("taken-svc"), spec: { clusterIP: "None" } });
  const configuration = await configure("taken", { configurationServiceSpec: { clusterIP: "None" } });
  await serveAsAkri(admin, configuration, { hash: "aaaaaa", node: "rig-node" });
  await untilWarned("taken", /something else has that name/);
  expect(await admin.get(SERVICE, at("taken-svc"))).toEqual(theirs);
  await editSpec("taken", { configurationServiceSpec: null });
});

slowTest("under Akri's own CRD, which lets a misspelt field through, that gets a Warning Event", async () => {
  const path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/brokerSpec/properties/brokerPodSpec";
  const value = { type: "object", nullable: true, "x-kubernetes-preserve-unknown-fields": true };
  const patch = JSON.stringify([{ op: "replace", path, value }]);
  await cluster.run("kubectl", "patch", "crd", "configurations.akri.sh", "--type", "json", "-p", patch);
  const configuration = await configure("misspelt", {});
  const brokerSpec = { brokerPodSpec: brokerPodSpec({ name: "Not_A_Name", comand: ["true"] }) };
  await eventually(async () =>
    expect(JSON.stringify((await editSpec("misspelt", { brokerSpec })).spec)).toContain("comand"),
  );
  // An open watch goes on pruning by the old schema.
  await startController(cluster, FLAGS);
  await serveAsAkri(admin, configuration, { hash: "aaaaaa", node: "rig-node" });
  await untilWarned("misspelt", /unknown field "spec\.containers\[0\]\.comand"/);
  await editSpec("misspelt", { brokerSpec: null });
});

test("a Job broker runs once, and again only when its own spec changes", async () => {
  const jobSpec = (...command) => ({
    brokerSpec: {
      brokerJobSpec: {
        ttlSecondsAfterFinished: 0,
        template: { spec: { ...brokerPodSpec({ command }), restartPolicy: "Never" } },
      },
    },
  });
  await serveAsAkri(admin, await configure("flash", jobSpec("true")), { hash: "bbbbbb", node: "rig-node" });
  const job = await until(JOB, "flash-bbbbbb-1-job", { status: { succeeded: 1 } });
  expect(await names(POD, "akri.sh/configuration=flash,akri.sh/instance=flash-bbbbbb")).toHaveLength(1);

  await editSpec("flash", { instanceServiceSpec: { clusterIP: "None" } });
  await until(SERVICE, "flash-bbbbbb-svc");
  expect(await list(JOB)).toMatchObject([{ metadata: { uid: job.metadata.uid } }]);

  await editSpec("flash", jobSpec("echo"));
  await untilNames(JOB, undefined, ["flash-bbbbbb-3-job"]);
  await until(JOB, "flash-bbbbbb-3-job", { status: { succeeded: 1 } });
});

describe("with devices on other nodes", () => {
  const SELECTOR = "akri.sh/configuration=ip.cam";
  let configuration: Configuration;

  test("a shared device has a broker for each node, which asks for it there", async () => {
    await Promise.all(["far-a", "far-b", "far-c"].map(addNode));
    const brokerSpec = { brokerPodSpec: brokerPodSpec(WITH_DEVICE) };
    configuration = await configure("ip.cam", { capacity: 3, brokerSpec });
    const shared = { hash: "cccccc", shared: true };
    await serveAsAkri(admin, configuration, { ...shared, node: "far-a", usage: { 0: "far-a" } });
    await serveAsAkri(admin, configuration, { ...shared, node: "far-b", usage: { 1: "C:0:far-b" } });
    await serveAsAkri(admin, configuration, { ...shared, node: "far-c", usage: { 2: "C:ip.cam-0:far-c" } });
    await serveAsAkri(admin, configuration, { hash: "dddddd", node: "far-b" });
    const pods = ["a", "b", "c"].map((node) => `far-${node}-ip-cam-cccccc-pod`);
    await untilNames(POD, SELECTOR, [...pods, "ip-cam-dddddd-pod"]);
    const { spec } = await admin.get(POD, at(pods[1]));
    expect(spec.containers[0].resources.limits).toEqual({ "akri.sh/ip.cam-cccccc": "1" });
    expect(spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms).toEqual([
      { matchFields: [{ key: "metadata.name", operator: "In", values: ["far-b"] }] },
    ]);
  });

  test("nothing is written while nothing changes, nor by a restarted controller", async () => {
    const [before, log] = [await writeCount(cluster), await cluster.follow(CONTROLLER)];
    expect(before).toBeGreaterThan(0);
    await cluster.systemctl("restart", CONTROLLER);
    await eventually(async () => expect(await log()).toContain("in sync with the cluster"));
    await Bun.sleep(2500);
    expect(await writeCount(cluster)).toBe(before);
  });

  test("a deleted node and one that stays unready lose their slots, finalizers, brokers and Instances", async () => {
    await admin.mergePatch(CONFIGURATION, at("ip.cam"), {
      metadata: { finalizers: ["far-a", "far-b", "far-c", "backup"] },
    });
    await admin.delete(NODE, { name: "far-b" }, {});
    await setReady("far-c", "Unknown");
    await untilNames(POD, SELECTOR, ["far-a-ip-cam-cccccc-pod"]);
    await eventually(async () => expect(await admin.get(INSTANCE, at("ip.cam-dddddd"))).toBeUndefined());
    await until(CONFIGURATION, "ip.cam", { metadata: { finalizers: ["far-a", "backup"] } });
    const { metadata, spec } = await admin.get(INSTANCE, at("ip.cam-cccccc"));
    expect([metadata.finalizers, spec.nodes]).toEqual([["far-a"], ["far-a"]]);
    expect(spec.deviceUsage).toEqual({ "ip.cam-cccccc-0": "far-a" });
  });

  test("a slot that was freed in that way can be claimed without force", async () => {
    const claim = { hash: "cccccc", shared: true, node: "far-a", usage: { 1: "far-a", 2: "far-a" } };
    const { spec } = await serveAsAkri(admin, configuration, claim);
    expect(spec.deviceUsage).toEqual({ "ip.cam-cccccc-1": "far-a", "ip.cam-cccccc-2": "far-a" });
  });
});

describe("of two controllers", () => {
  const holder = async () =>
    (await admin.get(LEASE, { namespace: "kube-system", name: CONTROLLER })).spec.holderIdentity;
  const untilLeader = (port, value) =>
    eventually(
      async () => expect(await metricsOf(port)).toContain(`\ndevplugd_akri_controller_leader ${value}`),
      30_000,
    );
  const deleteService = () => admin.delete(SERVICE, at("flash-bbbbbb-svc"), {});

  test("one stands by, and takes over when the leader stops", async () => {
    const [leader, log] = [await holder(), await cluster.follow("second")];
    await startController(cluster, "--listen 127.0.0.1:9402", "second");
    await eventually(async () => expect(await log()).toContain(`standing by leader=${leader}`));
    await deleteService();
    await until(SERVICE, "flash-bbbbbb-svc");
    expect(await log()).not.toContain("created");

    await cluster.systemctl("stop", CONTROLLER);
    expect(await holder()).not.toBe(leader);
    await untilLeader(9402, 1);
  });

  slowTest("a frozen leader is replaced, and stands by when it thaws", async () => {
    await cluster.systemctl("start", CONTROLLER);
    const log = await cluster.follow("second");
    await cluster.systemctl("kill", "--signal", "STOP", "second");
    await deleteService();
    await untilLeader(9401, 1);
    await until(SERVICE, "flash-bbbbbb-svc");
    await cluster.systemctl("kill", "--signal", "CONT", "second");
    await eventually(async () => expect(await log()).toContain("standing by"));
    expect(await log()).toContain("no longer leading");
    expect(await log()).not.toContain("created");
  });
});
