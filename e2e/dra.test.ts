import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { SLICE } from "../src/dra/objects.ts";
import { Informer } from "../src/kube/informer.ts";
import { toDnsLabel } from "../src/model/names.ts";
import { systemClock } from "../src/runtime/clock.ts";
import { listDirectory } from "../src/runtime/files.ts";
import { eventually } from "../src/testing/eventually.ts";
import type { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { GPU, GpuHost, uuid } from "../src/testing/nvidia/gpu-host.ts";
import { adminClient } from "./rig/api.ts";
import { Cluster } from "./rig/cluster.ts";
import { createClaim, publishedIds, setUpDra, slicesOf } from "./rig/dra.ts";
import { Pod } from "./rig/pods.ts";
import { slowTest } from "./rig/tiers.ts";

const [STICK, NULL, PLAIN] = ["example.com/stick", "example.com/null", "example.com/plain"];
const [A, B] = ["usb-A-if00-ttyUSB", "usb-B-if00-ttyUSB"];
const ROOT = "/run/machine";
const RECORD = `/var/lib/devplugd/resources/${STICK}/claims.json`;

const stick = { name: STICK, api: "dra", usb: { vendor: "10c4", subsystem: "tty" }, containerPath: "/dev/stick" };
const plain = { name: PLAIN, paths: "/dev/zero" };
const configOf = (...resources) => ({
  resources,
  kubeconfig: "kubelet",
  directories: Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${ROOT}/${name}`])),
});

let cluster: Cluster;
let sysfs: FakeSysfs;
let pluggedB: string;

beforeAll(async () => {
  cluster = await Cluster.up("ResourceHealthStatus=true");
  sysfs = cluster.fakeSysfs(ROOT);
  sysfs.stick("1-1", "ttyUSB0", "A", "1:8");
  pluggedB = sysfs.stick("1-2", "ttyUSB1", "B", "1:7");
  await setUpDra(cluster, [STICK, NULL, GPU]);
  await cluster.install(configOf(stick));
}, 600_000);
afterAll(() => cluster?.down());

const untilPublished = (resource, ids) =>
  eventually(async () => expect(await publishedIds(cluster, resource)).toEqual(ids));
const cdiFiles = () => listDirectory(cluster.path("/run/cdi"));
const doctor = async () => (await cluster.attempt("devplugd", "doctor")).stdout;

async function reconfigure(...resources) {
  cluster.configure(configOf(...resources));
  await cluster.systemctl("reload", "devplugd");
}

async function deletePodsAndClaims() {
  await Pod.deleteAll(cluster);
  await cluster.run("kubectl", "delete", "resourceclaims", "--all");
}

describe("a pod whose claim selects one of two sticks", () => {
  let pod: Pod;
  const expectNode = async (number) => {
    for (const container of ["main", "second"]) {
      expect(await pod.sh("exec 3</dev/stick && stat -c %t:%T /dev/stick", container)).toBe(number);
    }
  };
  // From kubelet's own record: 1.34 leaves it out of the status of a pod that names its claim.
  const untilHealth = (health) =>
    eventually(() => {
      const record = JSON.parse(readFileSync(cluster.path("/var/lib/kubelet/dra_health_state"), "utf8"));
      expect(record["stick.example.com"].Devices[`rig-node/${toDnsLabel(B)}`].Health).toBe(health);
    });

  test("opens that very stick, in both its containers", async () => {
    await untilPublished(STICK, [A, B]);
    await createClaim(cluster, "mine", STICK, 'own.serial == "B" && own.vendor == "10c4" && own.numaNode < 0');
    pod = await Pod.withClaim(cluster, "holder", "mine", ["main", "second"]);
    await expectNode("1:7");
    await untilHealth("Healthy");
  });

  test("is shown by status, and doctor finds nothing wrong", async () => {
    const [resource] = JSON.parse(await cluster.run("devplugd", "status", "--json")).agents[0].resources;
    expect(resource).toMatchObject({
      state: "registered",
      driver: "stick.example.com",
      claims: [{ namespace: "default", name: "mine", replicaIds: [B], pods: ["holder"] }],
    });
    expect((await cluster.attempt("devplugd", "doctor")).status).toBe(0);
  });

  test("outlives a kill of the agent, which rewrites no slice", async () => {
    const before = await slicesOf(cluster, STICK);
    await cluster.systemctl("kill", "--signal", "KILL", "devplugd");
    await pod.restartContainer();
    await expectNode("1:7");
    await eventually(async () => expect(await cluster.run("devplugd", "status")).toMatch(/stick +registered/));
    expect(await slicesOf(cluster, STICK)).toEqual(before);
  });

  test("outlives a restart of kubelet, whose wipe of the slices is made good", async () => {
    const [before] = await slicesOf(cluster, STICK);
    await cluster.systemctl("restart", "kubelet");
    await eventually(async () => {
      const [{ metadata, spec }] = await slicesOf(cluster, STICK);
      expect(metadata.uid).not.toBe(before.metadata.uid);
      expect(spec).toEqual({
        ...before.spec,
        pool: { ...before.spec.pool, generation: before.spec.pool.generation + 1 },
      });
    });
    await pod.untilRunning();
    await expectNode("1:7");
  });

  test("has kubelet told when the stick is pulled out, and after a replug and a power cut has the new node", async () => {
    sysfs.remove(pluggedB);
    await untilPublished(STICK, [A]);
    await untilHealth("Unhealthy");
    expect(cdiFiles()).toEqual([]);
    sysfs.stick("1-3", "ttyUSB5", "B", "1:9");
    await untilPublished(STICK, [A, B]);
    await pod.outlivePowerCut("devplugd");
    await eventually(() => expectNode("1:9"));
  });

  test("holds up a switch to the device plugin API, and leaves no file or record when it is deleted", async () => {
    await reconfigure({ ...stick, api: "device-plugin" });
    await untilPublished(STICK, []);
    await cluster.systemctl("restart", "devplugd");
    await eventually(async () => expect(await doctor()).toContain("moves to the device plugin API once"));
    expect([await cluster.held(STICK), cdiFiles().length]).toEqual([[], 1]);
    await deletePodsAndClaims();
    await cluster.untilHeld(STICK, [A, B]);
    expect([cdiFiles(), existsSync(cluster.path(RECORD))]).toEqual([[], false]);
    expect(cluster.sockets("/var/lib/kubelet/plugins_registry")).toEqual([]);
  });
});

slowTest("a switch to DRA waits for a pod of the device plugin, which outlives a power cut meanwhile", async () => {
  await eventually(async () => expect((await cluster.counts(STICK)).allocatable).toBe(2));
  const pod = await Pod.start(cluster, "classic", { [STICK]: 1 });
  await reconfigure(stick);
  await eventually(async () => expect(await cluster.held(STICK)).toHaveLength(1));
  await pod.outlivePowerCut("devplugd");
  expect(await publishedIds(cluster, STICK)).toEqual([]);
  await Pod.deleteAll(cluster);
  await untilPublished(STICK, [A, B]);
  expect(await cluster.held(STICK)).toEqual([]);
});

test("replicas are split over slices and shared by pods, and a GPU is chosen by its memory", async () => {
  const host = new GpuHost(cluster.path("/run/nvidia"), "/run/nvidia");
  host.installSmi([{ memoryMiB: 16384 }, { memoryMiB: 81920 }]);
  const gpu = { name: GPU, api: "dra", nvidia: { ...host.settings, discovery: "nvidia-smi" } };
  await reconfigure({ name: NULL, api: "dra", paths: "/dev/null", containerPath: "/dev/shared", replicas: 300 }, gpu);
  await untilPublished(NULL, Array(300).fill("null"));
  expect([(await slicesOf(cluster, NULL)).length, await slicesOf(cluster, STICK)]).toEqual([3, []]);
  for (const name of ["one", "other"]) {
    await createClaim(cluster, name, NULL);
    expect(await (await Pod.withClaim(cluster, name, name)).sh("stat -c %t:%T /dev/shared")).toBe("1:3");
  }
  await createClaim(cluster, "big", GPU, 'device.capacity["gpu.nvidia.com"].memory.isGreaterThan(quantity("40Gi"))');
  expect(await (await Pod.withClaim(cluster, "big", "big")).sh("echo $NVIDIA_VISIBLE_DEVICES")).toBe(uuid(1));
  await deletePodsAndClaims();
});

test("slices under the names of 0.2.0 are kept, and no device is ever missing or listed twice", async () => {
  const shared = (replicas) => ({ name: NULL, api: "dra", paths: "/dev/null", replicas });
  await reconfigure(shared(300));
  await untilPublished(NULL, Array(300).fill("null"));
  await cluster.systemctl("stop", "devplugd");
  const client = await adminClient(cluster);
  const oldNames = [0, 1, 2].map((index) => `rig-node-null.example.com-${index}`);
  for (const [index, { metadata, spec }] of (await slicesOf(cluster, NULL)).entries()) {
    await client.delete(SLICE, metadata, {});
    await client.create(SLICE, {
      metadata: { name: oldNames[index], ownerReferences: metadata.ownerReferences },
      spec,
    });
  }

  const states = [];
  const informer = new Informer({
    ...{ client, clock: systemClock, kind: SLICE, fieldSelector: "spec.driver=null.example.com" },
    keep: (slice) => slice,
    onError() {},
    onChange: () => states.push([...informer.values()].map(({ spec }) => spec)),
  });
  const namesIn = (specs) => specs.flatMap(({ devices }) => devices.map(({ name }) => name)).sort();
  const untilSeen = (count) => eventually(() => expect(namesIn(states.at(-1))).toHaveLength(count));
  try {
    await untilSeen(300);
    const original = namesIn(states.splice(0)[0]);
    await cluster.systemctl("start", "devplugd");
    await eventually(async () => expect(await cluster.run("devplugd", "status")).toMatch(/null +registered/));

    // The takeover took no write, and one more device takes one, so the scheduler always had a complete pool.
    await reconfigure(shared(301));
    await untilSeen(301);
    expect(states.map((specs) => new Set(specs.map(({ pool }) => pool.generation)).size)).toEqual([1]);

    await reconfigure(shared(400));
    await untilSeen(400);
    for (const names of states.map(namesIn)) expect(names.filter((name) => original.includes(name))).toEqual(original);
    const added = expect.stringMatching(/^rig-node-null.example.com-[0-9a-f]{12}-0$/);
    expect([...informer.values()].map(({ metadata }) => metadata.name)).toEqual([...oldNames, added]);
    await untilPublished(NULL, Array(400).fill("null"));
  } finally {
    await informer.stop();
  }
});

test("a udev rule's device is chosen by its attributes too", async () => {
  await reconfigure({ ...stick, usb: undefined, udev: ['SUBSYSTEM=="tty", ATTRS{idVendor}=="10c4"'] });
  await untilPublished(STICK, [A, B]);
  await createClaim(cluster, "by-rule", STICK, 'own.serial == "A" && own.subsystem == "tty"');
  expect(await (await Pod.withClaim(cluster, "by-rule", "by-rule")).sh("stat -c %t:%T /dev/stick")).toBe("1:8");
  await deletePodsAndClaims();
});

test("a runtime without CDI is named, nothing is published, and other resources go on", async () => {
  await reconfigure(stick, plain);
  await untilPublished(STICK, [A, B]);
  const file = (await cluster.run("printenv", "KUBECONFIG")).replace(/kubeconfig$/, "containerd.toml");
  const original = readFileSync(file, "utf8");
  writeFileSync(file, original.replace("enable_cdi = true", "enable_cdi = false"));
  await cluster.systemctl("restart", "containerd");
  await untilPublished(STICK, []);
  expect(await doctor()).toContain("has CDI turned off");
  await cluster.untilHeld(PLAIN, ["zero"]);
  writeFileSync(file, original);
  await cluster.systemctl("restart", "containerd");
  await untilPublished(STICK, [A, B]);
});

slowTest("a cluster without DRA is named, and other resources go on", async () => {
  const unit = readFileSync(cluster.path("/run/systemd/system/apiserver.service"), "utf8");
  const command = /^ExecStart=.*/m.exec(unit)[0];
  await cluster.override("apiserver", `[Service]\nExecStart=\n${command} --runtime-config resource.k8s.io/v1=false\n`);
  await cluster.systemctl("restart", "apiserver");
  await eventually(
    async () => expect(await cluster.run("devplugd", "status")).toContain("this cluster has no DRA"),
    60_000,
  );
  expect(await doctor()).toContain("this cluster has no DRA");
  expect(await cluster.held(PLAIN)).toEqual(["zero"]);
});
