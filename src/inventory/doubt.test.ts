// A scan's doubt holds back evictions. So it must be set whenever the agent cannot see, and never for a plain loss.
import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { guarded } from "../runtime/async-files.ts";
import { eventually } from "../testing/eventually.ts";
import { afterTest, plug, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { GPU, uuids } from "../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../testing/nvidia/gpu-node.ts";

const NAME = "example.com/thing";
const doubtOf = (agent, name = NAME) => agent.inventory.scannerOf(name).doubt;
const untilDoubt = (agent, name, text) => eventually(() => expect(doubtOf(agent, name)).toContain(text));

/** Has the agent take the path for hung, until the test ends. */
async function hang(path) {
  const { promise, resolve } = Promise.withResolvers();
  afterTest(resolve);
  await expect(guarded(path, () => promise)).rejects.toThrow("does not answer");
}

test("a path that hangs is a doubt for each source, and for an extra device", async () => {
  const node = new TestNode();
  const [dev, far] = [node.plug("near"), node.path("dev/far")];
  const stick = node.path("sys", node.sysfs.stick("1-1", "ttyUSB0", "A"), "idVendor");
  await Promise.all([far, stick].map(hang));
  const cases = [
    [far, { paths: far }],
    [far, { paths: `${far}/*` }],
    [far, { generic: [{ paths: [{ path: far }] }] }],
    [far, { generic: [{ paths: [{ path: `${far}/*` }] }] }],
    [far, { paths: dev, extraDevices: far }],
    [stick, { usb: { vendor: "10c4" } }],
  ];
  const agent = await node.startAgent(cases.map(([, source], index) => ({ name: NAME + index, ...source })));
  for (const [index, [path]] of cases.entries()) await untilDoubt(agent, NAME + index, `${path} does not answer`);
});

test("a pattern that has grown too wide is a doubt, since a device may have returned unseen", async () => {
  const { node, agent } = await TestNode.serving((node) => [{ name: NAME, paths: node.path("dev/*/*/*/tty*") }]);
  for (let number = 0; number < 40; number++) plug(node.path(`dev/wide/up${number}`), ".");
  await untilDoubt(agent, NAME, "is too wide");
});

test("a scan that fails is a doubt", async () => {
  const node = new TestNode();
  const isolated = write(node.path("sys/devices/system/cpu/isolated"), "2");
  const agent = await node.startAgent([{ name: NAME, isolatedCpus: true }]);
  await eventually(() => expect(doubtOf(agent)).toBeUndefined());
  write(isolated, "nonsense");
  await untilDoubt(agent, NAME, "the last scan has failed");
});

test("a device that is gone is no doubt, whatever its name says", async () => {
  const { node, agent } = await TestNode.serving((node) => [{ name: NAME, paths: node.path("dev/*") }]);
  node.plug("does not answer", "/nowhere");
  await agent.logs("the link leads nowhere");
  expect(doubtOf(agent)).toBeUndefined();
});

test("a GPU that the driver has lost is no doubt, but one that cannot be asked about is", async () => {
  const node = await GpuNode.start({ discovery: "proc", timeoutSeconds: 2 });
  const agent = await node.serve({});
  await untilDoubt(agent, GPU, "waiting for NVIDIA's driver");
  for (const gpu of [0, 1]) node.host.addToProc(gpu);
  await node.holds(GPU, uuids(0, 1));
  node.host.addToProc(1, { "GPU UUID": "GPU-????????-????-????-????-????????????" });
  await untilDoubt(agent, GPU, "GPU 1 is not identified");
  rmSync(node.host.path("proc/driver/nvidia/gpus/0000:a1:00.0"), { recursive: true });
  await eventually(() => expect(doubtOf(agent, GPU)).toBeUndefined());
  await node.holds(GPU, uuids(0));
  rmSync(node.host.path("proc/driver/nvidia"), { recursive: true });
  await untilDoubt(agent, GPU, "the driver is not loaded");
});

test("GPUs that are unhealthy only for want of a CDI spec are a doubt", async () => {
  const node = await GpuNode.withSmi(1);
  const cdi = { hookPath: node.host.path("usr/bin/nvidia-ctk"), directory: node.path("cdi") };
  const agent = await node.serve({ nvidia: { listStrategy: "cdi-cri", cdi } });
  await untilDoubt(agent, GPU, "nvidia-ctk");
});
