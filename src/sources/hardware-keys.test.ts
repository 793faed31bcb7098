import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher, noticeNothing } from "../runtime/file-watcher.ts";
import { eventually } from "../testing/eventually.ts";
import { TestHandler } from "../testing/external-handler.ts";
import { afterTest, plug, recordLog, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { GpuHost, migUuid } from "../testing/nvidia/gpu-host.ts";
import { hardwareOf } from "./hardware-keys.ts";
import { Sources } from "./sources.ts";

// Each fake node is a link to a real one. /dev/null is 1:3, /dev/zero 1:5 and /dev/full 1:7.
const NULL = "/dev/char/1:3";
const nodesAt = (...paths) => paths.map((path) => ({ hostPath: path, containerPath: "/dev/x", permissions: "rw" }));

/** The hardware keys of each device that a source finds. */
async function keysOf(node, source) {
  const { resources, directories } = node.parse([{ name: "example.com/a", ...source }]);
  const { log, problems } = recordLog();
  const files = new FileWatcher(systemClock, problems);
  const opened = new Sources({ directories, clock: systemClock, log, files, dryRun: true }).open(
    resources[0],
    () => {},
  );
  afterTest(() => opened.close?.());
  return eventually(async () => {
    const scan = await opened.scan(noticeNothing);
    expect(scan?.devices.length).toBeGreaterThan(0);
    return scan.devices.map(({ hardware }) => hardware);
  });
}

/** Starts an agent that serves a stored Akri Configuration, with no API server, and returns its devices' keys. */
async function serveAkri(node, handler, resources = []) {
  const identity = { namespace: "default", name: "stored", uid: "1", creationTimestamp: "" };
  const recipe = { handler: { details: "", properties: {}, ...handler }, capacity: 1, brokerProperties: {} };
  const stored = { version: 1, node: "worker", identity, recipe, claims: [] };
  write(node.path("state/akri/default/stored/served.json"), JSON.stringify(stored));
  const agent = await node.startAgent(resources, { akri: {}, nodeName: "worker", kubeconfig: node.path("none") });
  return () =>
    agent.state
      .all()
      .filter(({ source }) => source === "akri")
      .flatMap(({ wanted }) => wanted.devices.map(({ hardware }) => hardware));
}

test("a node that sysfs lists has its devpath as its key in every source, also through a link", async () => {
  const node = new TestNode();
  const usb = node.sysfs.usb("1-2", { idVendor: "10c4" });
  const devpath = node.sysfs.serialPort(usb, "ttyUSB0", { number: "1:3" });
  const link = node.plug("serial/by-id/stick", node.path("dev/ttyUSB0"));
  const rule = 'SUBSYSTEM=="tty", KERNEL=="ttyUSB0"';
  const akriKeys = await serveAkri(node, { name: "udev", details: `udevRules: ['${rule}']` }, [
    { name: "example.com/sensor", handler: { name: "sensors" } },
  ]);
  await new TestHandler(node.path("handlers")).start([{ id: "a", deviceSpecs: nodesAt(link) }]);
  for (const source of [
    { paths: node.path("dev/ttyUSB0") },
    { paths: link },
    { paths: node.path("dev/serial/by-id") },
    { generic: { paths: { path: link } } },
    { generic: { paths: { path: node.path("dev/serial/by-id") } } },
    { udev: rule },
    { usb: { vendor: "10c4", subsystem: "tty" } },
    { handler: { name: "sensors" } },
  ]) {
    expect([source, await keysOf(node, source)]).toEqual([source, [[devpath]]]);
  }
  // Once for the Instance's resource, and once for the Configuration's.
  await eventually(() => expect(akriKeys()).toEqual([[devpath], [devpath]]));
});

test("a node that sysfs does not list has its device number as its key in every source", async () => {
  const node = new TestNode();
  const host = new GpuHost(node.path("driver"));
  host.installSmi([{}]);
  plug(host.path("dev/nvidia0"));
  const link = node.plug("link");
  const akriKeys = await serveAkri(node, { name: "sensors" });
  await new TestHandler(node.path("handlers")).start([{ id: "a", deviceSpecs: nodesAt(link) }]);
  await eventually(() => expect(akriKeys()).toEqual([[NULL], [NULL]]));
  for (const source of [
    { paths: "/dev/null" },
    { paths: link },
    { generic: { paths: { path: link } } },
    { handler: { name: "sensors" } },
    { nvidia: { ...host.settings, discovery: "nvidia-smi" } },
  ]) {
    expect([source, await keysOf(node, source)]).toEqual([source, [[NULL]]]);
  }
});

test("an Akri device's key follows its node when the handler sends the same list again", async () => {
  const node = new TestNode();
  const link = node.plug("link");
  const list = [{ id: "a", deviceSpecs: nodesAt(link) }];
  const akriKeys = await serveAkri(node, { name: "sensors" });
  const handler = await new TestHandler(node.path("handlers")).start(list);
  await eventually(() => expect(akriKeys()[0]).toEqual([NULL]));
  rmSync(link);
  node.plug("link", "/dev/zero");
  handler.send(list);
  await eventually(() => expect(akriKeys()[0]).toEqual(["/dev/char/1:5"]));
});

test("a GPU has its node and its PCI devpath, and each MIG device has its own keys below those", async () => {
  const node = new TestNode();
  const host = new GpuHost(node.path("driver"));
  host.installSmi([{ migs: ["1g.5gb", "1g.5gb"] }]);
  plug(host.path("dev/nvidia0"));
  const whole = [NULL, node.sysfs.pci("0000:a0:00.0", "nvidia")];
  const nvidia = { ...host.settings, discovery: "nvidia-smi" };
  expect(await keysOf(node, { nvidia: { ...nvidia, mig: "none" } })).toEqual([whole]);
  expect(await keysOf(node, { nvidia: { ...nvidia, mig: "single" } })).toEqual(
    [0, 1].map((index) => whole.map((key) => `${key}/${migUuid(0, index)}`)),
  );
});

test("a VFIO device has every function of its group and the group's node, but not /dev/vfio/vfio", async () => {
  const node = new TestNode();
  const functions = ["0000:01:00.0", "0000:01:00.1"].map((address) => node.sysfs.pci(address, "vfio-pci", {}, 7));
  const other = node.sysfs.pci("0000:02:00.0", "vfio-pci", {}, 8);
  const nodes = [node.plug("vfio/7"), node.plug("vfio/vfio", "/dev/full")];
  node.plug("vfio/8", "/dev/zero");
  expect(await keysOf(node, { udev: 'DRIVER=="vfio-pci"' })).toEqual([
    [...functions, NULL, "/kernel/iommu_groups/7"],
    [other, "/dev/char/1:5", "/kernel/iommu_groups/8"],
  ]);
  expect(await keysOf(node, { paths: nodes, group: "all" })).toEqual([[NULL]]);
});

test("a control node that is offered by itself is hardware like any other", async () => {
  const node = new TestNode();
  expect(await keysOf(node, { paths: node.plug("kfd") })).toEqual([[NULL]]);
});

test("a path that is missing or cannot be read is its own key", async () => {
  const node = new TestNode();
  const paths = [node.path("dev/absent"), node.plug("loop", node.path("dev/loop")), `/${"x".repeat(300)}`];
  expect(await hardwareOf(node.path("sys"), nodesAt(...paths))).toEqual(paths);
});
