import { expect, test } from "bun:test";
import { chmodSync, mkdirSync } from "node:fs";
import { eventually } from "../testing/eventually.ts";
import { write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { checkConfigurations } from "./akri-checks.ts";
import { diagnose } from "./doctor.ts";
import { preview } from "./preview.ts";

const NAME = "example.com/thing";

function nodeWithStick() {
  const node = new TestNode();
  const usb = node.sysfs.stick("1-1", "ttyUSB0", "A");
  return { node, usb, previewOf: async (resource) => (await preview(node.parse([{ name: NAME, ...resource }])))[0] };
}

async function doctorOn(node, resources) {
  await node.kubelet.start();
  node.writeConfig(resources);
  await node.startAgent(resources);
  await node.kubelet.until(() => resources.every(({ name }) => node.kubelet.lists.has(name)));
  return () => diagnose(node.configPath);
}

test("a directory of directories is one device with every node, and an empty one gets a note", async () => {
  const { node, previewOf } = nodeWithStick();
  const nodes = ["dvb/adapter0/demux0", "dvb/adapter0/frontend0", "dvb/adapter1/demux0"].map((name) => node.plug(name));
  node.plug("dvb/by-path/pci-demux");
  expect((await previewOf({ paths: node.path("dev/dvb") })).devices).toMatchObject([
    { nodes: nodes.map((containerPath) => ({ containerPath })) },
  ]);
  mkdirSync(node.path("dev/snd"));
  expect((await previewOf({ paths: node.path("dev/snd") })).notes).toEqual([
    `${node.path("dev/snd")} has no device file in it`,
  ]);
  expect((await previewOf({ paths: node.path("dev/dvb/adapter*") })).notes[0]).toContain("named outright");
});

test("a rule that selects several parts of one stick gets a note, and one that selects one does not", async () => {
  const { node, previewOf } = nodeWithStick();
  const udev = 'ATTRS{idVendor}=="10c4", ATTRS{idProduct}=="ea60"';
  const advice = expect.stringContaining('SUBSYSTEM=="tty" to the rule, or set group: hardware');
  expect(await previewOf({ udev })).toMatchObject({ devices: [{}, {}], notes: [advice] });
  expect((await previewOf({ udev: `${udev}, SUBSYSTEM=="tty"` })).notes).toEqual([]);
  expect(await (await doctorOn(node, [{ name: NAME, udev }]))()).toMatchObject([{ severity: "note", cause: advice }]);
});

test("a generic group that matches nothing names the nearest path or USB device", async () => {
  const { node, previewOf } = nodeWithStick();
  const notesOf = async (group) => (await previewOf({ generic: [group] })).notes.join();
  expect(await notesOf({ paths: [{ path: "/dev/null" }, { path: node.path("dev/ttyUBS*") }] })).toMatch(
    /ttyUBS.*nearest is ttyUSB0/,
  );
  expect(await notesOf({ usb: [{ vendor: "10c4", product: "ea61" }] })).toMatch(/ea61.*it has "ea60"/);
});

test("an Akri Configuration that matches nothing gets a note with its rule and the nearest device", async () => {
  const udevDetails = JSON.stringify({ udevRules: ['KERNEL=="ttyUBS*"'] });
  const findings = await checkConfigurations(
    [{ namespace: "default", name: "sticks", instances: [], udevDetails }],
    nodeWithStick().node.sysfs.roots,
  );
  expect(findings).toMatchObject([
    { severity: "note", cause: expect.stringMatching(/default\/sticks.*ttyUBS.*\/dev\/ttyUSB0.*it has "ttyUSB0"/) },
  ]);
});

test("two resources with a function each of one IOMMU group overlap", async () => {
  const node = new TestNode();
  node.plug("vfio/vfio");
  node.plug("vfio/14", "/dev/zero");
  const resources = ["0x2204", "0x1aef"].map((device, index) => {
    node.sysfs.pci(`0000:01:00.${index}`, "vfio-pci", { device }, 14);
    return { name: `example.com/f${index}`, udev: `SUBSYSTEM=="pci", ATTR{device}=="${device}"` };
  });
  expect((await preview(node.parse(resources)))[0].notes.join()).toContain("with example.com/f1");
});

test("a directory is judged by the modes of its nodes", async () => {
  const node = new TestNode();
  node.plug("snd/timer");
  chmodSync(node.path("dev/snd"), 0o755);
  expect(
    await (await doctorOn(node, [{ name: NAME, generic: [{ paths: [{ path: node.path("dev/snd") }] }] }]))(),
  ).toEqual([]);
});

test("doctor is quiet on an optional resource without a device, but not on one that a pod has lost", async () => {
  const { node, usb } = nodeWithStick();
  const absent = { name: "example.com/absent", paths: node.path("dev/apex_0"), optional: true };
  const doctor = await doctorOn(node, [
    absent,
    { name: NAME, usb: { vendor: "10c4", subsystem: "tty" }, optional: true },
  ]);
  expect(await doctor()).toEqual([]);
  await node.kubelet.admit("holder", NAME);
  node.sysfs.remove(usb);
  await eventually(async () =>
    expect(await doctor()).toContainEqual(expect.objectContaining({ code: "unhealthy", resource: NAME })),
  );
});

test("isolated CPUs without their nodes are reported, with the module to load", async () => {
  const node = new TestNode();
  write(node.path("sys/devices/system/cpu/isolated"), "8191\n");
  const doctor = await doctorOn(node, [{ name: NAME, isolatedCpus: true, envFromAttributes: { CPUS: "cpu" } }]);
  expect(await doctor()).toMatchObject([{ severity: "problem", fix: expect.stringContaining("modprobe cpuid") }]);
  expect((await node.kubelet.allocate(NAME, ["8191"])).envs).toEqual({ CPUS: "8191" });
});

test("TAG matches the current tags where udev records them, and ENV{TAGS} all that a device has had", async () => {
  const node = new TestNode();
  node.sysfs.stick("1-1", "ttyUSB0", "A", "188:0");
  const count = async (udev, ...lines) => {
    node.sysfs.record("c188:0", ...lines);
    return (await preview(node.parse([{ name: NAME, udev: `KERNEL=="ttyUSB0", ${udev}` }])))[0].devices.length;
  };
  expect(await count('TAG=="pods"', "G:pods")).toBe(1);
  expect(await count('TAG=="pods"', "G:pods", "Q:pods", "V:1")).toBe(1);
  expect(await count('TAG=="pods"', "G:pods", "V:1")).toBe(0);
  expect(await count('ENV{TAGS}=="*:pods:*"', "G:pods", "V:1")).toBe(1);
});
