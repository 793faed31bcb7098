import { afterAll, afterEach, beforeAll, describe, expect, test } from "bun:test";
import { readFileSync, rmSync } from "node:fs";
import { instanceHash } from "../src/akri/names.ts";
import { CONFIGURATION, decodeUsage, INSTANCE } from "../src/akri/objects.ts";
import { StandInKubelet } from "../src/standin/kubelet.ts";
import { eventually } from "../src/testing/eventually.ts";
import { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { afterTest, scratchDirectory, write } from "../src/testing/fixtures.ts";
import { AGENT_KUBECONFIG, type AkriSetup, setUpAkri } from "./akri/setup.ts";
import { EVENT, POD } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";
import { slowTest } from "./rig/tiers.ts";

const NODE = "rig-node";
const FUSE = { name: "example.com/local", paths: "/dev/null" };
const AVAILABILITY = "/run/debug-echo";
const CONFIG = {
  resources: [FUSE],
  kubeconfig: AGENT_KUBECONFIG,
  listen: "127.0.0.1:9808",
  akri: { debugEcho: { availabilityFile: AVAILABILITY } },
};

let cluster: Cluster;
let admin: AkriSetup["admin"];
let list: AkriSetup["list"];
beforeAll(async () => {
  cluster = await Cluster.up();
  ({ admin, list } = await setUpAkri(cluster));
  await cluster.install(CONFIG);
}, 600_000);
afterAll(() => cluster?.down());

const ref = (name, namespace = "default") => ({ namespace, name });
const echo = (...descriptions) => ({ name: "debugEcho", discoveryDetails: JSON.stringify({ descriptions }) });
const udev = (...udevRules) => ({ name: "udev", discoveryDetails: JSON.stringify({ udevRules }) });
const nameOf = (configuration, id) => `${configuration}-${instanceHash(id, NODE)}`;
const akriSockets = () => cluster.sockets().filter((name) => name.startsWith("akri"));
const instance = (name) => admin.get(INSTANCE, ref(name));
const instanceNames = async () => (await list(INSTANCE)).map(({ metadata }) => metadata.name).sort();
const status = async () => JSON.parse(await cluster.run(BINARY, "status", "--json")).agents[0];

function configure(name, discoveryHandler, more = {}, namespace = "default") {
  return admin.apply(CONFIGURATION, { metadata: ref(name, namespace), spec: { discoveryHandler, ...more } }, "test");
}

async function reconfigure(config) {
  cluster.configure(config);
  await cluster.systemctl("reload", "devplugd");
}

function usageBecomes(name, usage) {
  return eventually(async () => expect((await instance(name))?.spec.deviceUsage).toEqual(usage), 30_000);
}

function warns(name, reason, text) {
  return eventually(async () => {
    const events = (await list(EVENT)).filter((event) => event.involvedObject.name === name && event.reason === reason);
    expect(events.map(({ type, message }) => `${type} ${message}`).join("\n")).toMatch(text);
  });
}

async function deleteConfigurations() {
  for (const { metadata } of await list(CONFIGURATION)) await admin.delete(CONFIGURATION, metadata, {});
  await eventually(async () => expect([await list(CONFIGURATION), await list(INSTANCE)]).toEqual([[], []]));
}

afterEach(async () => {
  await Promise.all([Pod.deleteAll(cluster), deleteConfigurations()]);
  await eventually(() => expect(akriSockets()).toEqual([]));
});

test("a udev device gets Akri's Instance, and pods allocate and free it through both resources", async () => {
  const devpath = "/devices/virtual/mem/full";
  const [hash, name] = [instanceHash(devpath, NODE), nameOf("full", devpath)];
  const owner = await configure("full", udev('KERNEL=="full"'), { capacity: 2, brokerProperties: { EXTRA: "1" } });
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`, `${name}-1`]);
  await cluster.untilHeld("akri.sh/full", ["full-0"]);
  const pods = [await Pod.start(cluster, "pooled", { "akri.sh/full": 1 })];
  pods.push(await Pod.start(cluster, "direct", { [`akri.sh/${name}`]: 1 }));
  for (const pod of pods) {
    const script = `echo $UDEV_DEVNODE $UDEV_DEVPATH_${hash.toUpperCase()} $EXTRA`;
    expect(await pod.sh(script)).toBe(`/dev/full ${devpath} 1`);
  }

  await usageBecomes(name, { [`${name}-0`]: `C:full-0:${NODE}`, [`${name}-1`]: NODE });
  const { metadata, spec } = await instance(name);
  expect(spec).toMatchObject({ configurationName: "full", cdiName: `akri.sh/full=${hash}`, capacity: 2 });
  expect(spec).toMatchObject({ shared: false, nodes: [NODE] });
  expect(spec.brokerProperties).toEqual({ UDEV_DEVNODE: "/dev/full", UDEV_DEVPATH: devpath, EXTRA: "1" });
  expect(metadata.ownerReferences).toEqual([
    { apiVersion: "akri.sh/v0", kind: "Configuration", name: "full", uid: owner.metadata.uid, controller: true },
  ]);
  expect(metadata.managedFields.map(({ manager }) => manager).sort()).toEqual([`dp-${NODE}`, NODE, `${NODE}-fin`]);
  expect([metadata.finalizers, (await admin.get(CONFIGURATION, ref("full"))).metadata.finalizers]).toEqual([
    [NODE],
    [NODE],
  ]);

  const shown = await cluster.run(BINARY, "status");
  expect(shown).toMatch(/akri\.sh\/full +full-0 +\/dev\/full +healthy +default\/pooled/);
  expect(await cluster.attempt(BINARY, "doctor")).toMatchObject({ status: 0 });
  const metrics = await cluster.run("busybox", "wget", "-qO-", "http://127.0.0.1:9808/metrics");
  expect(metrics).toContain('akri_instance_count{configuration="full",is_shared="false"} 1');
  expect(metrics).toMatch(/akri_discovery_response_result\{discovery_handler_name="udev",result="Success"\} [1-9]/);
  expect(metrics).toMatch(/akri_discovery_response_time_bucket\{le="60",configuration="full"\} [1-9]/);
  expect(metrics).toContain('devplugd_registration_state{resource="akri.sh/full",state="registered"} 1');

  // With every slot in use, kubelet can only give each replacement pod the ID that the deleted pod had.
  const kubeletLog = await cluster.follow("kubelet");
  await Pod.deleteAll(cluster);
  await Pod.start(cluster, "pooled", { "akri.sh/full": 1 });
  await Pod.start(cluster, "direct", { [`akri.sh/${name}`]: 1 });
  expect(await kubeletLog()).not.toContain("Pod admission denied");
  await Pod.deleteAll(cluster);
  await usageBecomes(name, {});
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`, `${name}-1`]);
});

slowTest("init containers, which kubelet's list leaves out, keep their slots until their pods end", async () => {
  const name = nameOf("early", "foo0");
  await configure("early", echo("foo0"), { capacity: 3 });
  for (const [index, image] of ["localhost/busybox:rig", "localhost/absent:rig"].entries()) {
    await eventually(async () => expect((await cluster.counts("akri.sh/early")).allocatable).toBeGreaterThan(index));
    const container = { image, imagePullPolicy: "Never" };
    const spec = {
      hostNetwork: true,
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 1,
      initContainers: [{ ...container, name: "init", resources: { limits: { "akri.sh/early": 1 } } }],
      containers: [{ ...container, name: "main" }],
    };
    const metadata = ref(`early-${index}`);
    await eventually(async () => {
      const pod = (await admin.get(POD, metadata)) ?? (await admin.create(POD, { metadata, spec }));
      // Kubelet can refuse a pod by a count older than the scheduler's, after it has asked for the device.
      if (pod.status.reason?.startsWith("OutOf")) await admin.delete(POD, metadata, {});
      expect(JSON.stringify(pod.status.initContainerStatuses?.[0].state)).toMatch(/running|ErrImageNeverPull/);
    });
  }
  // A pod that kubelet rejected has a reservation too, until that expires.
  const held = await eventually(async () => {
    const { deviceUsage } = (await instance(name)).spec;
    expect(Object.keys(deviceUsage)).toHaveLength(2);
    return deviceUsage;
  }, 40_000);
  const spare = [0, 1, 2].map((index) => `${name}-${index}`).find((slot) => !held[slot]);

  // Reserves a slot that no pod uses. Once it expires, the older reservations would have expired too.
  await cluster.allocate(`akri.sh-${name}.sock`, [spare]);
  await usageBecomes(name, { ...held, [spare]: NODE });
  await usageBecomes(name, held);

  // This pod fails, and stays, without its container ever having started.
  await admin.mergePatch(POD, ref("early-1"), { spec: { activeDeadlineSeconds: 1 } });
  await eventually(async () => expect(Object.keys((await instance(name)).spec.deviceUsage)).toHaveLength(1), 60_000);
});

test("devices that are reordered while their plugins start get one socket each, and deletion leaves no files", async () => {
  const ids = Array.from({ length: 12 }, (_, index) => `device${index}`);
  const names = ids.map((id) => nameOf("shuffled", id)).sort();
  const log = await cluster.follow("devplugd");
  // A stopped kubelet process accepts connections and answers nothing, so no plugin finishes registering.
  const signal = (name) => cluster.systemctl("kill", "--kill-who", "main", "--signal", name, "kubelet");
  await signal("STOP");
  try {
    for (let turn = 0; turn < 24; turn++) {
      const order = [...ids.slice(turn % 12), ...ids.slice(0, turn % 12)];
      await configure("shuffled", echo(...(turn % 2 ? order : order.reverse())));
    }
    await eventually(async () => expect(await instanceNames()).toEqual(names));
  } finally {
    await signal("CONT");
  }
  for (const name of names) await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`]);
  await cluster.untilHeld(
    "akri.sh/shuffled",
    ids.map((_, index) => `shuffled-${index}`),
  );
  expect(akriSockets()).toEqual([...names, "shuffled"].map((name) => `akri.sh-${name}.sock`).sort());
  expect((await log()).match(/registered with kubelet/g)).toHaveLength(13);

  await deleteConfigurations();
  await eventually(() => expect(akriSockets()).toEqual([]));
  expect(await cluster.run("find", "/var/lib/devplugd/akri", "-type", "f")).toBe("");
});

test("Instances follow the devices and the spec, and one that is deleted comes back", async () => {
  const name = nameOf("echo", "foo0");
  // Akri can leave an Instance with no spec at all.
  await admin.create(INSTANCE, { metadata: ref(name) });
  await configure("echo", echo("foo0"), { brokerProperties: { OLD: "1" } });
  await eventually(async () => expect((await instance(name)).spec.nodes).toEqual([NODE]));
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`]);
  const { uid } = (await instance(name)).metadata;

  for (const key of ["NEW", "NEWER"]) {
    await configure("echo", echo("foo0"), { capacity: 2, brokerProperties: { [key]: "1" } });
    const properties = { DEBUG_ECHO_DESCRIPTION: "foo0", [key]: "1" };
    await eventually(async () => expect((await instance(name)).spec.brokerProperties).toEqual(properties));
  }
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`, `${name}-1`]);
  expect(await instance(name)).toMatchObject({ metadata: { uid }, spec: { capacity: 2 } });

  await admin.delete(INSTANCE, ref(name), {});
  await eventually(async () => expect((await instance(name)).metadata.uid).not.toBe(uid));
  cluster.write(AVAILABILITY, "OFFLINE\n");
  await eventually(async () => expect([await instanceNames(), akriSockets()]).toEqual([[], []]));
  rmSync(cluster.path(AVAILABILITY));
  await eventually(async () => expect(await instanceNames()).toEqual([name]));
});

test("a bad Configuration gets a Warning, keeps what it served, and affects no other", async () => {
  const name = nameOf("edited", "/devices/virtual/mem/full");
  await configure("edited", udev('KERNEL=="full"'));
  await eventually(async () => expect(await instanceNames()).toEqual([name]));
  const { uid } = (await instance(name)).metadata;

  await configure("edited", udev('ATTRS{serial}=="?*"'));
  await configure("unknown", { name: "nope" });
  await configure("glob", udev('KERNEL=="full|zero"'));
  await configure("good", echo("foo0"));
  await warns("edited", "InvalidConfiguration", /^Warning udevRules\[0\]: .*regular expression/);
  await warns("unknown", "DiscoveryFailed", /the handler "nope" is not registered/);
  await warns("glob", "DiscoveryWarning", /misses \/dev\/full, \/dev\/zero, which udev would select/);
  await cluster.untilHeld("akri.sh/good", ["good-0"]);

  await cluster.systemctl("restart", "devplugd");
  await eventually(async () => expect(JSON.stringify((await status()).problems)).toContain("last good spec stays"));
  await cluster.untilHeld(`akri.sh/${name}`, [`${name}-0`]);
  expect((await instance(name)).metadata.uid).toBe(uid);
});

test("after a reload that limits the namespaces or removes akri, the node leaves its Instances and finalizers", async () => {
  afterTest(() => reconfigure(CONFIG));
  await configure("here", echo("foo0"));
  await configure("there", echo("foo0"), {}, "kube-public");
  await eventually(async () => expect(await instanceNames()).toHaveLength(2));
  await reconfigure({ ...CONFIG, akri: { namespaces: ["default"] } });
  await eventually(async () => expect(await instanceNames()).toEqual([nameOf("here", "foo0")]));
  await warns("there", "NamespaceNotServed", /rig-node/);

  await reconfigure({ resources: [FUSE] });
  await eventually(async () => {
    const finalizers = (await list(CONFIGURATION)).flatMap(({ metadata }) => metadata.finalizers ?? []);
    expect([await instanceNames(), finalizers, akriSockets()]).toEqual([[], [], []]);
    expect((await status()).akri).toBeUndefined();
  });
});

describe("with hardware that the kernel renumbers", () => {
  const directories = { sys: "/run/hw/sys", dev: "/run/hw/dev", udev: "/run/hw/udev" };
  const makeNode = (path, number) => Bun.spawnSync(["mknod", path, "c", ...number.split(":")]);
  let sysfs: FakeSysfs;
  beforeAll(async () => {
    sysfs = new FakeSysfs(cluster.path("/run/hw"), makeNode);
    await cluster.install({ ...CONFIG, directories });
  });
  afterAll(() => cluster.install(CONFIG));

  test("pods outlive a power cut with the API server down, and get the node that their device now has", async () => {
    const plug = (number) =>
      sysfs.add("/devices/platform/stick", "usb", { node: `stick${number}`, number: `1:${number}` });
    const name = nameOf("stick", plug(3));
    await configure("stick", udev('KERNEL=="stick"'), { capacity: 4 });
    await cluster.untilHeld("akri.sh/stick", ["stick-0"]);
    const pods = [await Pod.start(cluster, "pooled", { "akri.sh/stick": 1 })];
    pods.push(await Pod.start(cluster, "direct", { [`akri.sh/${name}`]: 1 }));
    const before = await eventually(async () => {
      const found = await instance(name);
      expect(Object.keys(found.spec.deviceUsage)).toHaveLength(2);
      return found;
    });

    await cluster.systemctl("stop", "apiserver");
    const kubeletLog = await cluster.follow("kubelet");
    await cluster.powerCut("devplugd");
    sysfs.remove("/devices/platform/stick");
    plug(5);
    await cluster.boot("kubelet", "devplugd");
    await cluster.untilHeld(FUSE.name, ["null"]);
    await cluster.untilHeld("akri.sh/stick", ["stick-0", "stick-1"]);
    expect(JSON.stringify((await status()).problems)).toContain("cannot list configurations");
    expect(await cluster.allocate("akri.sh-stick.sock", ["stick-1"])).toMatchObject({
      envs: { UDEV_DEVNODE: "/dev/stick5" },
    });

    await cluster.systemctl("start", "apiserver");
    for (const pod of pods) {
      await pod.untilRunning();
      expect(await pod.sh("stat -c %t:%T $UDEV_DEVNODE")).toBe("1:5");
    }
    expect(await kubeletLog()).not.toContain("Pod admission denied");
    await eventually(async () => expect((await instance(name)).spec.brokerProperties.UDEV_DEVNODE).toBe("/dev/stick5"));
    await usageBecomes(name, before.spec.deviceUsage);
    expect((await instance(name)).metadata.uid).toBe(before.metadata.uid);
  });

  test("/dev/mem is withheld under any name", async () => {
    sysfs.add("/devices/virtual/mem/harmless", "mem", { node: "harmless", number: "1:1" });
    await configure("memory", udev('KERNEL=="harmless"'));
    await warns("memory", "DeviceWithheld", /allowDevices does not list \/dev\/mem/);
    expect([await instanceNames(), akriSockets()]).toEqual([[], []]);
  });
});

describe("a shared device", () => {
  const NAME = `shared-${instanceHash("foo0")}`;
  const RESOURCE = `akri.sh/${NAME}`;
  const akri = { debugEcho: { shared: true, availabilityFile: AVAILABILITY } };
  beforeAll(() => reconfigure({ ...CONFIG, akri }));
  afterAll(() => reconfigure(CONFIG));

  /** The compiled agent under another node name, on a stand-in kubelet. */
  async function startNode(nodeName) {
    const root = scratchDirectory();
    const kubelet = new StandInKubelet(`${root}/kubelet`);
    await kubelet.start();
    const directories = { state: `${root}/state`, runtime: `${root}/run`, handlers: `${root}/akri` };
    const availabilityFile = `${root}/availability`;
    const config = { nodeName, directories, kubelet: kubelet.settings, kubeconfig: AGENT_KUBECONFIG };
    const path = write(
      `${root}/config.yaml`,
      JSON.stringify({ ...config, akri: { debugEcho: { shared: true, availabilityFile } } }),
    );
    await cluster.run("systemd-run", "--collect", "--unit", nodeName, BINARY, "run", "--config", path);
    afterTest(async () => {
      await deleteConfigurations();
      await cluster.systemctl("stop", nodeName);
      kubelet.stop();
    });
    return { nodeName, kubelet, availabilityFile };
  }

  slowTest("of capacity 2 never has more than 2 holders while five agents race for it", async () => {
    const extras = await Promise.all(["b", "c", "d", "e"].map((letter) => startNode(`node-${letter}`)));
    const everyone = [NODE, ...extras.map(({ nodeName }) => nodeName)];
    const allocators = [
      (resource, id) =>
        cluster.allocate(`${resource.replace("/", "-")}.sock`, [id]).then((reply) => !("code" in reply)),
      ...extras.map(
        ({ kubelet }) =>
          (resource, id) =>
            kubelet.allocate(resource, [id]).then(
              () => true,
              () => false,
            ),
      ),
    ];
    const untilAllOffer = async (amount) => {
      await cluster.untilHeld(RESOURCE, [`${NAME}-0`, `${NAME}-1`].slice(0, amount));
      await cluster.untilHeld("akri.sh/shared", ["shared-0"]);
      for (const { kubelet } of extras) {
        await eventually(() =>
          expect([RESOURCE, "akri.sh/shared"].map((one) => kubelet.healthy(one).length)).toEqual([amount, 1]),
        );
      }
      await eventually(async () => expect((await instance(NAME)).spec.nodes.toSorted()).toEqual(everyone.toSorted()));
    };

    for (let round = 0; round < 8; round++) {
      await deleteConfigurations();
      // Raising the capacity is a write to a field that all five own.
      for (const capacity of [1, 2]) {
        await configure("shared", echo("foo0"), { capacity });
        await untilAllOffer(capacity);
      }
      const asks = [
        [RESOURCE, `${NAME}-0`],
        [RESOURCE, `${NAME}-1`],
        ["akri.sh/shared", "shared-0"],
      ];
      const granted = await Promise.all(allocators.map((allocate, index) => allocate(...asks[(index + round) % 3])));
      const winners = everyone.filter((_, index) => granted[index]);
      expect(winners).toHaveLength(2);
      const { spec } = await instance(NAME);
      expect(
        Object.values(spec.deviceUsage)
          .map((value) => decodeUsage(value).node)
          .sort(),
      ).toEqual(winners.sort());
      await eventually(async () => expect((await instance(NAME)).spec.capacity).toBe(2));
    }

    // No pod uses those reservations, so they expire, and every node offers the slots again.
    await untilAllOffer(2);
    const [leaver, stayer] = extras;
    await Promise.all([leaver.kubelet.admit("one", "akri.sh/shared"), stayer.kubelet.admit("two", "akri.sh/shared")]);
    await cluster.untilHeld(RESOURCE, []);
    write(leaver.availabilityFile, "OFFLINE");
    await eventually(async () => {
      const { metadata, spec } = await instance(NAME);
      expect(Object.values(spec.deviceUsage)).toEqual([`C:shared-0:${stayer.nodeName}`]);
      const rest = everyone.filter((name) => name !== leaver.nodeName).sort();
      expect([spec.nodes.toSorted(), metadata.finalizers.toSorted()]).toEqual([rest, rest]);
    });
  });

  slowTest("admits as many racing nodes as it has slots when they ask for the Instance's own resource", async () => {
    const extras = await Promise.all(["b", "c", "d", "e"].map((letter) => startNode(`node-${letter}`)));
    for (const capacity of [4, 2, 3, 4]) {
      await deleteConfigurations();
      await eventually(() => expect(extras.flatMap(({ kubelet }) => kubelet.healthy(RESOURCE))).toEqual([]));
      await configure("shared", echo("foo0"), { capacity });
      for (const { kubelet } of extras)
        await eventually(() => expect(kubelet.healthy(RESOURCE)).toHaveLength(capacity));

      const outcomes = await Promise.allSettled(extras.map(({ kubelet }) => kubelet.admit("pod", RESOURCE)));
      const admitted = outcomes.flatMap(({ value }, index) => (value ? [[value.ids[0], extras[index].nodeName]] : []));
      expect(admitted).toHaveLength(capacity);
      expect((await instance(NAME)).spec.deviceUsage).toEqual(Object.fromEntries(admitted));
      for (const { kubelet } of extras) kubelet.grants = [];
    }
  });

  test("whose slot Akri's controller cleared goes to a pod, and is reserved again if cleared while in use", async () => {
    await configure("shared", echo("foo0"));
    await cluster.untilHeld(RESOURCE, [`${NAME}-0`]);
    const clear = { spec: { deviceUsage: { [`${NAME}-0`]: "" } } };
    await admin.mergePatch(INSTANCE, ref(NAME), clear);
    const pod = await Pod.start(cluster, "holder", { [RESOURCE]: 1 });
    expect(await pod.sh("echo $DEBUG_ECHO_DESCRIPTION_8120FE")).toBe("foo0");
    expect((await instance(NAME)).spec.deviceUsage).toEqual({ [`${NAME}-0`]: NODE });

    await admin.mergePatch(INSTANCE, ref(NAME), clear);
    await usageBecomes(NAME, { [`${NAME}-0`]: NODE });
    await pod.outlivePowerCut("devplugd");
    const { claims } = JSON.parse(
      readFileSync(cluster.path("/var/lib/devplugd/akri/default/shared/served.json"), "utf8"),
    );
    expect(claims).toEqual([{ instance: NAME, slot: `${NAME}-0` }]);
  });
});
