// The real FFI path against the mock library. It needs a C compiler, but no cluster.
import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { eventually } from "../../src/testing/eventually.ts";
import { write } from "../../src/testing/fixtures.ts";
import { GPU, migUuid, replicasOf, uuid, uuids } from "../../src/testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../src/testing/nvidia/gpu-node.ts";
import { MIG, MockNvml } from "./mock-nvml.ts";

const ALL = uuids(0, 1, 2, 3, 4, 5, 6, 7);
const without = (...gpus) => ALL.filter((_, gpu) => !gpus.includes(gpu));

async function machine({ installed = true, defines } = {}) {
  const node = await GpuNode.start();
  const nvml = new MockNvml(node.path("nvml"));
  const install = () => nvml.install(node.host.path("usr/lib64"), { defines });
  if (installed) await install();
  return { node, nvml, install, kubelet: node.kubelet };
}

test("GPUs come with their NUMA node and their own minor, and in NVLink pairs", async () => {
  const { node, kubelet } = await machine();
  write(node.path("sys/bus/pci/devices/0000:a4:00.0/numa_node"), "1\n");
  const agent = await node.serve({ nvidia: { passDeviceSpecs: true } });
  await node.holds(GPU, ALL);
  await agent.logs("finding NVIDIA GPUs through NVML driver=570.86.15");
  expect(kubelet.lists.get(GPU)[4].topology.nodes[0].ID).toBe(1n);
  expect((await node.reply([uuid(6)])).devices).toEqual([`${node.host.root}/dev/nvidia7:/dev/nvidia7:rw`]);
  expect((await kubelet.admit("pair", GPU, 2)).ids).toEqual(uuids(0, 2));
  expect((await kubelet.admit("four", GPU, 4)).ids).toEqual(uuids(4, 5, 6, 7));
});

test("a driver too old for MIG, NVLink and recovery queries still serves, placed by PCIe", async () => {
  const { node, kubelet } = await machine({ defines: ["OLD_DRIVER"] });
  await node.serve({ nvidia: { mig: "mixed" } });
  await node.holds(GPU, ALL);
  expect((await kubelet.admit("pair", GPU, 2)).ids).toEqual(uuids(0, 1));
});

test("a library and a driver that come late are picked up", async () => {
  const { node, nvml, install } = await machine({ installed: false });
  nvml.set("no-driver");
  const agent = await node.serve({});
  await agent.logs("waiting for NVIDIA's driver: cannot load libnvidia-ml.so.1");
  await install();
  await agent.logs("waiting for NVIDIA's driver: the driver is not loaded");
  nvml.clear("no-driver");
  await node.holds(GPU, ALL);
});

test.each([
  ["crash", "the NVML worker ended with SIGSEGV"],
  ["hang", "the driver has not answered for 3 s"],
])("a %s in the driver costs no other resource, and the GPUs return", async (failure, reason) => {
  const { node, nvml, kubelet } = await machine();
  const agent = await node.serve({ nvidia: { timeoutSeconds: 3 } }, { name: "example.com/null", paths: "/dev/null" });
  await node.holds(GPU, ALL);
  nvml.set(failure);
  await node.holds(GPU, []);
  await agent.logs(`cause="${reason}"`);
  expect((await kubelet.admit("other", "example.com/null")).ids).toEqual(["null"]);
  nvml.clear(failure);
  await node.holds(GPU, ALL);
});

test("a lost GPU fails no request for the others, and comes back with its XID cleared", async () => {
  const { node, nvml, kubelet } = await machine();
  const agent = await node.serve({});
  await node.holds(GPU, ALL);
  nvml.set("lost-2");
  await agent.logs("GPU 2 does not answer: the GPU has fallen off the bus");
  nvml.raiseXid(2, 79);
  await agent.logs("XID 79");
  await node.holds(GPU, without(2));
  expect(kubelet.lists.get(GPU)).toHaveLength(8);
  expect((await kubelet.admit("pair", GPU, 2)).ids).toEqual(uuids(1, 3));
  await eventually(async () =>
    expect(await Bun.file(node.path("state/nvidia-faults.json")).text()).toContain('"resetAsked": true'),
  );
  nvml.clear("lost-2");
  await node.holds(GPU, ALL);
});

test("GPUs that are lost or cannot be watched at the start hold up no others", async () => {
  const { node, nvml } = await machine();
  nvml.set("lost-0");
  nvml.set("no-events-1");
  const agent = await node.serve({});
  await node.holds(GPU, without(0, 1));
  await agent.logs("its errors cannot be watched: error 999");
});

test("a failing wait for events is reported, and takes no GPU", async () => {
  const { node, nvml, kubelet } = await machine();
  const agent = await node.serve({});
  await node.holds(GPU, ALL);
  nvml.set("no-waits");
  await agent.logs("XIDs may be missed: error 999");
  expect(kubelet.healthy(GPU)).toEqual(ALL);
});

test("an XID takes every replica, outlasts a restart, and ends with the reset that the driver asked for", async () => {
  const { node, nvml } = await machine();
  const resource = { replicas: 2, replicaIds: "numbered", nvidia: {} };
  const first = await node.serve(resource);
  await node.holds(GPU, replicasOf(ALL, 2));
  nvml.set("reset-3");
  nvml.raiseXid(0, 13);
  nvml.raiseXid(3, 48);
  await node.holds(GPU, replicasOf(without(3), 2));
  await first.stop();
  await node.kubelet.until(() => !node.kubelet.lists.has(GPU));

  const second = await node.serve(resource);
  await second.logs("XID 48");
  await node.holds(GPU, replicasOf(without(3), 2));
  nvml.clear("reset-3");
  await node.holds(GPU, replicasOf(ALL, 2));
});

test("MIG profiles get NVIDIA's names, and an XID takes only the device that it names", async () => {
  const { node, nvml } = await machine();
  nvml.set("mig-1", MIG["1g.5gb"], MIG["1g.5gb"], MIG["3g.20gb"]);
  nvml.set("mig-2", MIG["1g.5gb+me"], MIG["1c.3g.20gb"]);
  const agent = await node.serve({ nvidia: { mig: "mixed" } });
  await node.holds(GPU, without(1, 2));
  await node.holds("nvidia.com/mig-1g.5gb", [migUuid(1, 0), migUuid(1, 1)]);
  await node.holds("nvidia.com/mig-1g.5gb.me", [migUuid(2, 0)]);
  await agent.logs("MIG device 2:1 has only part of its GPU instance");
  expect(agent.lines.filter((line) => line.startsWith("finding NVIDIA GPUs"))).toHaveLength(1);

  nvml.raiseXid(1, 94, 2, 0);
  await node.holds("nvidia.com/mig-1g.5gb", [migUuid(1, 0)]);
  await node.holds("nvidia.com/mig-3g.20gb", [migUuid(1, 2)]);
  nvml.raiseXid(1, 79);
  await node.holds("nvidia.com/mig-3g.20gb", []);
  nvml.clear("mig-2");
  await node.holds(GPU, without(1));
  await node.kubelet.until(() => !node.kubelet.lists.has("nvidia.com/mig-1g.5gb.me"));
});

test("a MIG profile of an unknown kind costs only its own device", async () => {
  const { node, nvml } = await machine();
  nvml.set("mig-1", MIG["3g.20gb+gfx"], MIG.unknown);
  const agent = await node.serve({ nvidia: { mig: "mixed" } });
  await node.holds("nvidia.com/mig-3g.20gb.gfx", [migUuid(1, 0)]);
  await agent.logs("MIG device 1:1 is left out: its MIG profile 1 is of an unknown kind");
});

test("a GPU is unhealthy while the driver asks for a reset, and an XID 154 counts only for that long", async () => {
  const { node, nvml } = await machine();
  nvml.set("remap-1");
  const agent = await node.serve({});
  await node.holds(GPU, without(1));
  await agent.logs("the driver asks for a reset: a row remapping is pending");
  nvml.raiseXid(2, 154);
  nvml.raiseXid(3, 79);
  await node.holds(GPU, without(1, 3));
  nvml.clear("remap-1");
  await node.holds(GPU, without(3));
});

test("released GPUs are not open, also after a restart, and come back with their new layout and their XIDs", async () => {
  const { node, nvml, kubelet } = await machine();
  const resources = [{ nvidia: { mig: "mixed" } }, { name: "example.com/null", paths: "/dev/null" }];
  const agent = await node.serve(...resources);
  node.writeConfig([]);
  await node.holds(GPU, ALL);
  expect(nvml.isOpen).toBe(true);
  expect(await node.cli("gpus", "release")).toMatchObject({ status: 0, stderr: "" });
  expect(nvml.isOpen).toBe(false);
  await node.holds(GPU, []);
  expect((await kubelet.admit("other", "example.com/null")).ids).toEqual(["null"]);
  nvml.set("mig-1", MIG["1g.5gb"]);
  node.host.logXid(2, 79);
  expect(await node.cli("gpus", "resume")).toMatchObject({ status: 0, stderr: "" });
  await node.holds(GPU, without(1, 2));
  await node.holds("nvidia.com/mig-1g.5gb", [migUuid(1, 0)]);

  await node.cli("gpus", "release");
  await agent.stop();
  node.host.logXid(3, 79);
  await (await node.serve(...resources)).logs("devplugd gpus resume");
  expect(nvml.isOpen).toBe(false);
  await node.cli("gpus", "resume");
  await node.holds(GPU, without(1, 2, 3));
});

test("a resume fails if the driver does", async () => {
  const { node, nvml } = await machine();
  await node.serve({});
  node.writeConfig([]);
  await node.holds(GPU, ALL);
  await node.cli("gpus", "release");
  nvml.set("no-driver");
  expect(await node.cli("gpus", "resume")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("NVIDIA's driver fails"),
  });
});

test("a release says so if XIDs would be missed", async () => {
  const { node } = await machine();
  rmSync(node.host.path("kmsg"));
  const agent = await node.serve({});
  node.writeConfig([]);
  await node.holds(GPU, ALL);
  expect(agent.problems.list()).toEqual([]);
  expect((await node.cli("gpus", "release")).stderr).toContain("cannot read XIDs from");
});

test("without keepOpen, NVML is closed between polls, and XIDs come from the kernel log", async () => {
  const { node, nvml } = await machine();
  const agent = await node.serve({ nvidia: { keepOpen: false } });
  await node.holds(GPU, ALL);
  await agent.logs("through NVML and the kernel log");
  await eventually(() => expect(nvml.isOpen).toBe(false));
  node.host.logXid(0, 79);
  await node.holds(GPU, without(0));
});
