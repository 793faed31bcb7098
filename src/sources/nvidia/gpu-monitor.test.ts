// The methods that need no FFI. NVML itself is tested in e2e/nvidia, since its mock needs a C compiler.
import { expect, test } from "bun:test";
import { existsSync, rmSync } from "node:fs";
import { eventually } from "../../testing/eventually.ts";
import { write } from "../../testing/fixtures.ts";
import { GPU, migUuid, uuid, uuids } from "../../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../testing/nvidia/gpu-node.ts";

async function withProc(...gpus) {
  const node = await GpuNode.start({ discovery: "proc" });
  for (const gpu of gpus) node.host.addToProc(gpu);
  return node;
}

async function stop(node, agent) {
  await agent.stop();
  await node.kubelet.until(() => !node.kubelet.lists.has(GPU));
}

test("/proc gives indexes in PCI order, and skips GPUs that are excluded, unready or malformed", async () => {
  const node = await withProc(4);
  node.host.addToProc(0, { "GPU Excluded": "Yes" });
  node.host.addToProc(1, { "Device Minor": 5 });
  node.host.addToProc(2, { "GPU UUID": "GPU-????????-????-????-????-????????????" });
  node.host.addToProc(3, { "GPU UUID": "GPU-../../etc" });
  const agent = await node.serve({ nvidia: { idStrategy: "index", passDeviceSpecs: true, devRoot: "/nowhere" } });
  await node.holds(GPU, uuids(1, 4));
  expect(await node.reply(uuids(1, 4))).toEqual({
    envs: { NVIDIA_VISIBLE_DEVICES: "0,3" },
    devices: ["/nowhere/dev/nvidia5:/dev/nvidia5:rw", "/nowhere/dev/nvidia4:/dev/nvidia4:rw"],
  });
  await agent.logs("GPU 1 does not answer: it is not initialised");
  await agent.logs("GPU 2 does not answer: the driver's description is malformed");
  await agent.logs("through /proc/driver/nvidia and the kernel log driver=570.86.15");
});

test("a driver that loads late is waited for, and a GPU that disappears turns unhealthy", async () => {
  const node = await withProc();
  const agent = await node.serve({ nvidia: { timeoutSeconds: 2 } });
  await agent.logs("waiting for NVIDIA's driver: the driver is not loaded");
  await node.holds(GPU, []);
  for (const gpu of [0, 1]) node.host.addToProc(gpu);
  await node.holds(GPU, uuids(0, 1));
  rmSync(node.host.path("proc/driver/nvidia/gpus/0000:a1:00.0"), { recursive: true });
  await node.holds(GPU, uuids(0));
  await agent.logs("the driver no longer lists it");
});

test("without a topology, GPUs on one NUMA node are allocated together", async () => {
  const node = await withProc(0, 1, 2, 3);
  for (const gpu of [0, 1, 2, 3])
    write(node.path(`sys/bus/pci/devices/0000:a${gpu}:00.0/numa_node`), `${gpu % 3 ? 1 : 0}\n`);
  await node.serve({});
  await node.holds(GPU, uuids(0, 1, 2, 3));
  expect((await node.kubelet.admit("pair", GPU, 2)).ids).toEqual(uuids(0, 3));
});

test("only the kernel's own XIDs count, and only those since the agent first ran", async () => {
  const node = await withProc(0, 1, 2, 3);
  node.host.logXid(0, 79);
  const agent = await node.serve({});
  await node.holds(GPU, uuids(0, 1, 2, 3));
  node.host.logXid(1, 79, 12);
  node.host.logXid(2, 13);
  node.host.logXid(3, 79);
  await agent.logs("XID 79");
  await node.holds(GPU, uuids(0, 1, 2));
});

test("an XID logged while the agent is down counts, a cleared one stays cleared, and a reboot clears the rest", async () => {
  const node = await withProc(0, 1);
  const run = async (healthy) => {
    const agent = await node.serve({});
    await node.kubelet.until(() => node.kubelet.lists.has(GPU));
    expect(node.kubelet.healthy(GPU)).toEqual(healthy);
    return agent;
  };
  await stop(node, await run(uuids(0, 1)));
  node.host.logXid(0, 79);
  const agent = await run(uuids(1));
  rmSync(node.path("state/nvidia-faults.json"));
  await node.holds(GPU, uuids(0, 1));
  node.host.logXid(1, 79);
  await node.holds(GPU, uuids(0));
  await stop(node, agent);
  await stop(node, await run(uuids(0)));
  node.host.boot("second");
  await run(uuids(0, 1));
});

test("a GPU becomes healthy again after a transient XID", async () => {
  const node = await withProc(0);
  const agent = await node.serve({ nvidia: { timeoutSeconds: 2, health: { recoverAfterSeconds: 1 } } });
  await node.holds(GPU, uuids(0));
  node.host.logXid(0, 94);
  await agent.logs(`healthy again devices=${uuid(0)}`);
});

test("a kernel log that cannot be read is reported, and the GPUs are served", async () => {
  const node = await withProc(0);
  rmSync(node.host.path("kmsg"));
  const agent = await node.serve({});
  await agent.logs("cannot read XIDs from");
  await node.holds(GPU, uuids(0));
});

test("nvidia-smi gives the topology, and the other GPUs stay healthy when it fails on one", async () => {
  const node = await GpuNode.withSmi(4);
  const agent = await node.serve({ nvidia: { timeoutSeconds: 4 } });
  await node.holds(GPU, uuids(0, 1, 2, 3));
  expect((await node.kubelet.admit("pair", GPU, 2)).ids).toEqual(uuids(0, 2));
  const report = `[ "$1" = -q ] && exec /bin/cat "${node.host.root}/smi/$*"`;
  const script = `${report}; echo "GPU 0: NVIDIA A100 (UUID: ${uuid(0)})"; echo "Unable to determine the device handle"; exit 15`;
  node.host.installTool("nvidia-smi", script);
  await node.holds(GPU, uuids(0));
  await agent.logs("cannot run nvidia-smi: Unable to determine the device handle");
});

test("an nvidia-smi that hangs is killed, and the GPUs are unhealthy until one answers", async () => {
  const node = await GpuNode.withSmi(1);
  const agent = await node.serve({ nvidia: { timeoutSeconds: 1 } });
  await node.holds(GPU, uuids(0));
  node.host.installTool("nvidia-smi", "exec /bin/sleep 600");
  await node.holds(GPU, []);
  await agent.logs("the driver has not answered for 1 s");
  node.host.installSmi([{}]);
  await node.holds(GPU, uuids(0));
});

test("an XID 154 that reports no action is no fault, and ends an earlier one", async () => {
  // This reading says nothing about the recovery action.
  const node = await GpuNode.withSmi([{ moreXml: "<remapped_row_pending>No</remapped_row_pending>" }, {}]);
  const logAction = (gpu, to) =>
    node.host.log(`NVRM: Xid (PCI:0000:a${gpu}:00): 154, GPU recovery action changed from 0x2 (Other) to ${to}`);
  await node.serve({});
  await node.holds(GPU, uuids(0, 1));
  await eventually(() => expect(existsSync(node.path("state/nvidia-faults.json"))).toBe(true));
  logAction(1, "0x0 (None)");
  logAction(0, "0x1 (GPU Reset Required)");
  await node.holds(GPU, uuids(1));
  logAction(0, "0x0 (None)");
  await node.holds(GPU, uuids(0, 1));
});

test("a GPU that nvidia-smi still lists, but whose readings say that it is lost, is unhealthy", async () => {
  const lost = { memoryMiB: "GPU is lost" };
  const node = await GpuNode.withSmi([lost, {}]);
  const agent = await node.serve({ nvidia: { timeoutSeconds: 4 } });
  await node.holds(GPU, uuids(1));
  await agent.logs("nvidia-smi says: GPU is lost");
  node.host.installSmi([{}, lost]);
  await node.holds(GPU, uuids(0));
});

test.each([
  ["<gpu_recovery_action>Reset</gpu_recovery_action>", "it names a recovery action"],
  ["<remapped_row_pending>Yes</remapped_row_pending>", "a row remapping is pending"],
  ["<remapped_row_failure>Yes</remapped_row_failure>", "a row remapping has failed"],
])("a GPU is unhealthy while its report has %s", async (moreXml, cause) => {
  const node = await GpuNode.withSmi([{ moreXml }, { moreXml: "<gpu_recovery_action>None</gpu_recovery_action>" }]);
  const agent = await node.serve({ nvidia: { timeoutSeconds: 4 } });
  await node.holds(GPU, uuids(1));
  await agent.logs(`the driver asks for a reset: ${cause}`);
  node.host.installSmi([{}, {}]);
  await node.holds(GPU, uuids(0, 1));
});

test("a logged XID takes only the MIG device that it names", async () => {
  const node = await GpuNode.withSmi([{ migs: ["1g.5gb", "1g.5gb"] }]);
  await node.serve({ nvidia: { mig: "single" } });
  await node.holds(GPU, [migUuid(0, 0), migUuid(0, 1)]);
  node.host.log("NVRM: Xid (PCI:0000:a0:00 GPU-I:02 GPU-CI:00): 94, pid=1, name=a");
  await node.holds(GPU, [migUuid(0, 0)]);
});

test("a new MIG layout is seen from /proc, long before the next poll", async () => {
  const node = await GpuNode.withSmi(1);
  await node.serve({ nvidia: { mig: "single", timeoutSeconds: 3600 } });
  await node.holds(GPU, uuids(0));
  node.host.installSmi([{ migs: ["1g.5gb"] }]);
  write(node.host.path("proc/driver/nvidia/capabilities/gpu0/mig/gi1/access"));
  await node.holds(GPU, [migUuid(0, 0)]);
});

test("XIDs from before the driver was loaded anew do not count", async () => {
  const node = await withProc(0, 1);
  const first = await node.serve({});
  await node.holds(GPU, uuids(0, 1));
  await stop(node, first);
  node.host.logXid(0, 79);
  node.host.log("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86.15");
  node.host.logXid(1, 79);
  await node.serve({});
  await node.holds(GPU, uuids(0));
});

test("a GPU without a UUID line, as under driver 590, gets the advice to initialise it", async () => {
  const node = await withProc();
  write(node.host.path("proc/driver/nvidia/gpus/0000:a0:00.0/information"), "Model: A100\nDevice Minor: 0\n");
  await (await node.serve({})).logs("it is not initialised; run nvidia-persistenced");
});
