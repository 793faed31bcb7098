import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { mkdtempSync, rmSync } from "node:fs";
import { buildCommit, releases } from "../src/testing/compat/releases.ts";
import { eventually } from "../src/testing/eventually.ts";
import type { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { tokenOf, writeKubeconfig } from "./rig/api.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { createClaim, publishedIds } from "./rig/dra.ts";
import { Pod } from "./rig/pods.ts";

const [STICK, METER, CAMERAS] = ["example.com/stick", "example.com/meter", "akri.sh/camera"];
const idOf = (serial) => `usb-${serial}-if00-ttyUSB`;
const METERS = [idOf("C"), idOf("D")];
const SLICES = "/apis/resource.k8s.io/v1/resourceslices";
const ROOT = "/run/machine";

const CONFIG = {
  kubeconfig: "/etc/devplugd/kubeconfig",
  directories: Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${ROOT}/${name}`])),
  akri: {},
  resources: [
    { name: STICK, usb: { vendor: "10c4", subsystem: "tty" }, envFromAttributes: { SERIAL: "serial" } },
    { name: METER, api: "dra", usb: { vendor: "0403", subsystem: "tty" }, containerPath: "/dev/meter" },
  ],
};
const CONFIGURATION = {
  apiVersion: "akri.sh/v0",
  kind: "Configuration",
  metadata: { name: "camera" },
  spec: {
    capacity: 2,
    discoveryHandler: { name: "udev", discoveryDetails: JSON.stringify({ udevRules: ['ATTR{idVendor}=="046d"'] }) },
  },
};

/** Each device is another name for a harmless node. At the replug, each takes the number of another. */
const BEFORE = { A: "1:3", B: "1:5", C: "1:7", D: "1:8", camera: "1:9" };
const AFTER = { A: "1:5", B: "1:3", C: "1:8", D: "1:9", camera: "1:7" };

/** Gives the devpaths of the USB devices. The kernel names the serial ports in the order in which they are given. */
function plugIn(sysfs: FakeSysfs, numbers, order: string, cameraNode: string): string[] {
  const ports = [...order].map((serial, index) => {
    const usb = sysfs.usb(`1-${index + 1}`, { idVendor: serial < "C" ? "10c4" : "0403", idProduct: "0001", serial });
    sysfs.serialPort(usb, `ttyUSB${index}`, { number: numbers[serial] });
    return usb;
  });
  // Akri knows a device by its devpath, so the camera returns to the same port.
  const camera = { node: cameraNode, number: numbers.camera, attributes: { idVendor: "046d" } };
  return [...ports, sysfs.add(ports[0].replace(/1-1$/, "1-9"), "usb", camera)];
}

describe.each(releases().map(({ version, commit }) => [version, commit]))("an upgrade from %s", (_, commit) => {
  let source: string;
  let cluster: Cluster;
  let sysfs: FakeSysfs;
  let plugged: string[];
  let instance: string;
  let uids: object;
  /** By pod name: the pod, its device, and where the container has that. */
  const holders: Record<string, { pod: Pod; device: string; path: string }> = {};

  const kubectl = async (...args) => JSON.parse(await cluster.run("kubectl", "get", ...args));
  const status = async () => JSON.parse(await cluster.run("devplugd", "status", "--json")).agents[0];
  const podUids = async () =>
    Object.fromEntries(
      (await kubectl("pods", "-o", "json")).items.map(({ metadata }) => [metadata.name, metadata.uid]),
    );
  const slotsInUse = async () => (await kubectl("instances.akri.sh", instance, "-o", "json")).spec.deviceUsage;

  async function startOnStick(name) {
    const pod = await Pod.start(cluster, name, { [STICK]: 1 });
    holders[name] = { pod, device: await pod.sh("echo $SERIAL"), path: await pod.sh("ls /dev/ttyUSB*") };
  }

  async function startOnMeter(name) {
    await createClaim(cluster, name, METER, 'own.serial == "C"');
    holders[name] = { pod: await Pod.withClaim(cluster, name, name), device: "C", path: "/dev/meter" };
  }

  async function startOnCamera(name, resource) {
    const pod = await Pod.start(cluster, name, { [resource]: 1 });
    holders[name] = { pod, device: "camera", path: await pod.sh("echo $UDEV_DEVNODE") };
  }

  async function expectOwnDevices(numbers) {
    for (const [name, { pod, device, path }] of Object.entries(holders)) {
      expect([name, await pod.sh(`exec 3<${path} && stat -c %t:%T ${path}`)]).toEqual([name, numbers[device]]);
    }
  }

  /** Every resource is registered with no problem, and each device is shown with the pods that hold it. */
  function untilStatusIsClean() {
    const podOn = (serial) => Object.keys(holders).filter((name) => holders[name].device === serial);
    return eventually(async () => {
      const { problems, resources } = await status();
      expect([problems, ...resources.map(({ problems }) => problems)].flat()).toEqual([]);
      const summary = resources.map(({ name, state, devices }) => [
        name,
        [state, ...devices.flatMap(({ id, holders }) => holders.map(({ pod }) => `${id} ${pod}`)).sort()],
      ]);
      expect(Object.fromEntries(summary)).toEqual({
        [STICK]: ["registered", `${idOf("A")} ${podOn("A")}`, `${idOf("B")} ${podOn("B")}`],
        [METER]: ["registered", `${idOf("C")} ${podOn("C")}`],
        [`akri.sh/${instance}`]: ["registered", expect.stringMatching(/ one-camera/)],
        [CAMERAS]: ["registered", expect.stringMatching(/ any-camera/)],
      });
    });
  }

  beforeAll(async () => {
    source = mkdtempSync("/tmp/devplugd-upgrade-");
    await buildCommit(commit, source);
    const released = `${source}/dist/devplugd`;
    cluster = await Cluster.up();
    sysfs = cluster.fakeSysfs(ROOT);
    plugged = plugIn(sysfs, BEFORE, "ABCD", "bus/usb/001/050");

    // The release's own manifests stay in place, so today's build has to get by with their roles.
    cluster.configure(CONFIG);
    cluster.write("/run/camera.json", JSON.stringify(CONFIGURATION));
    const setUp = [
      ...["dra", "akri"].map((feature) => `${released} manifests ${feature} | kubectl apply -f -`),
      "kubectl create clusterrolebinding both --clusterrole devplugd-dra --serviceaccount kube-system:devplugd-akri-agent",
    ];
    await cluster.run("sh", "-c", setUp.join(" && "));
    await cluster.untilCrdsServed();
    await cluster.run("kubectl", "create", "-f", "/run/camera.json");
    await writeKubeconfig(cluster, CONFIG.kubeconfig, { token: await tokenOf(cluster, "devplugd-akri-agent") });
    await cluster.run(released, "install");
  }, 600_000);

  afterAll(async () => {
    await cluster?.down();
    if (source) rmSync(source, { recursive: true, force: true });
  });

  test("starts with pods of the device plugin API, DRA and Akri under that release", async () => {
    expect(await cluster.run("devplugd", "--version")).toEndWith(`+${commit.slice(0, 12)}`);
    instance = await eventually(async () => (await status()).akri[0].instances[0].trim());
    await startOnStick("first-stick");
    await startOnStick("second-stick");
    await startOnMeter("meter");
    await startOnCamera("one-camera", `akri.sh/${instance}`);
    await startOnCamera("any-camera", CAMERAS);
    await expectOwnDevices(BEFORE);
    await untilStatusIsClean();
    uids = await podUids();
  });

  test("opens the stored files, keeps the holders, and at no moment lacks or doubles a slice's device", async () => {
    const [before, slots] = [await kubectl("--raw", SLICES), await slotsInUse()];
    const { pid } = await status();
    await cluster.run(BINARY, "install");
    await cluster.run("cmp", BINARY, `/proc/${(await eventually(status)).pid}/exe`);
    expect((await status()).pid).not.toBe(pid);
    await untilStatusIsClean();
    expect(await cluster.run("find", "/var/lib/devplugd", "-name", "*.damaged")).toBe("");
    expect(await slotsInUse()).toEqual(slots);
    await eventually(async () => expect(await publishedIds(cluster, METER)).toEqual(METERS));

    // Replays every change to the slices. The scheduler looks only at a pool's highest generation.
    const watch = `${SLICES}?watch=true&timeoutSeconds=1&resourceVersion=${before.metadata.resourceVersion}`;
    const pool = new Map(before.items.map(({ metadata, spec }) => [metadata.name, spec]));
    for (const { type, object } of Bun.JSONL.parse(await cluster.run("kubectl", "get", "--raw", watch))) {
      if (type === "DELETED") pool.delete(object.metadata.name);
      else pool.set(object.metadata.name, object.spec);
      const newest = Math.max(...pool.values().map((spec) => spec.pool.generation));
      const devices = [...pool.values()].flatMap((spec) => (spec.pool.generation === newest ? spec.devices : []));
      expect(devices.map(({ attributes }) => attributes.id.string).sort()).toEqual(METERS);
    }
  });

  test("gives each pod its own device after a replug and a restart of its container", async () => {
    for (const devpath of plugged) sysfs.remove(devpath);
    await eventually(async () => expect(await cluster.run("find", "/var/lib/devplugd", "-xtype", "c")).toBe(""));
    plugIn(sysfs, AFTER, "DCBA", "bus/usb/001/051");
    await cluster.untilHeld(STICK, [idOf("A"), idOf("B")]);
    await eventually(async () => expect(await publishedIds(cluster, METER)).toEqual(METERS));
    await untilStatusIsClean();

    await Promise.all(Object.values(holders).map(({ pod }) => pod.restartContainer()));
    await expectOwnDevices(AFTER);
    await eventually(async () => expect(await holders["one-camera"].pod.sh("ls /dev/bus/usb/001")).toBe("050\n051"));
    expect(await podUids()).toEqual(uids);
    await eventually(async () => expect(Object.keys(await slotsInUse())).toHaveLength(2));
  });

  test("gives the devices of deleted pods to new ones", async () => {
    const { device } = holders["first-stick"];
    const ended = ["first-stick", "meter", "one-camera"];
    await cluster.run("kubectl", "delete", "pod", ...ended);
    await cluster.run("kubectl", "delete", "resourceclaim", "meter");
    for (const name of ended) delete holders[name];

    await startOnStick("next-stick");
    await startOnMeter("next-meter");
    await startOnCamera("one-camera-more", `akri.sh/${instance}`);
    expect(holders["next-stick"].device).toBe(device);
    await expectOwnDevices(AFTER);
    await untilStatusIsClean();
    const { claims } = (await status()).resources.find(({ name }) => name === METER);
    expect(claims).toMatchObject([{ name: "next-meter", pods: ["next-meter"] }]);
  });
});
