import { describe, expect, test } from "bun:test";
import { preview } from "../../diagnosis/preview.ts";
import { write } from "../../testing/fixtures.ts";
import { GPU, migUuid, uuid, uuids } from "../../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../testing/nvidia/gpu-node.ts";

const SMALL = "1g.5gb";

test("GPUs get names and replica counts of their own, or are left out", async () => {
  const node = await GpuNode.withSmi([{}, {}, {}, { model: "Tesla T4" }, {}, { model: "NVIDIA DGX Display" }]);
  const agent = await node.serve(
    { nvidia: { exclude: ["00000000:A1:00.0", "9"], share: [{ gpus: uuid(2), replicas: 2 }] } },
    { name: "example.com/small", nvidia: { gpus: ["*t4", 4] } },
  );
  await node.holds(GPU, [uuid(0), uuid(2), `${uuid(2)}::1`]);
  await node.holds("example.com/small", uuids(3, 4));
  await agent.logs('no GPU matches "9"');
});

test("two resources that want the same GPUs do not both get them", async () => {
  const node = await GpuNode.withSmi(2);
  const agent = await node.serve({ name: "example.com/b" }, { name: "example.com/a" });
  await node.holds("example.com/a", uuids(0, 1));
  await node.holds("example.com/b", []);
  await agent.logs("example.com/b: GPU 0, 1 is left to example.com/a");
});

test.each([
  ["spread", [`${uuid(0)}::0`, `${uuid(1)}::0`]],
  ["pack", [`${uuid(0)}::0`, `${uuid(0)}::1`]],
])("replicas can be placed by %s", async (placement, ids) => {
  const node = await GpuNode.withSmi(2);
  await node.serve({ replicas: 2, replicaIds: "numbered", placement });
  await node.kubelet.until(() => node.kubelet.lists.has(GPU));
  expect((await node.kubelet.admit("pod", GPU, 2)).ids).toEqual(ids);
});

test("more replicas than kubelet can take are refused, naming the most that fit", async () => {
  const agent = await (await GpuNode.withSmi(8)).serve({ replicas: 16384, replicaIds: "numbered" });
  await agent.logs("8 x 16384 replicas would exceed kubelet's 4 MiB limit on a device list; at most");
});

describe("MIG", () => {
  test("discover shows the resources that mixed makes", async () => {
    const node = await GpuNode.withSmi([{}, { migs: [SMALL] }]);
    const nvidia = { ...node.host.settings, ...node.defaults, mig: "mixed" };
    const previews = await preview(node.parse([{ name: GPU, nvidia }]));
    expect(previews.map(({ name, devices }) => [name, devices.map(({ id }) => id)])).toEqual([
      [GPU, uuids(0)],
      [`nvidia.com/mig-${SMALL}`, [migUuid(1, 0)]],
    ]);
  });

  test("none offers a partitioned GPU whole", async () => {
    const node = await GpuNode.withSmi([{ migs: [SMALL] }, {}]);
    await node.serve({});
    await node.holds(GPU, uuids(0, 1));
  });

  test("single offers the MIG devices, with their capability nodes and their parent's NUMA node", async () => {
    const node = await GpuNode.withSmi([{ migs: [SMALL] }, { migs: [SMALL, SMALL] }]);
    node.host.listMigNodes(1);
    write(node.path("sys/bus/pci/devices/0000:a1:00.0/numa_node"), "1\n");
    write(node.path("sys/bus/pci/devices/0000:a0:00.0/numa_node"), "-1\n");
    const agent = await node.serve({
      nvidia: { mig: "single", idStrategy: "index", passDeviceSpecs: true, devRoot: "/x" },
    });
    await node.holds(GPU, [migUuid(1, 0), migUuid(1, 1)]);
    await agent.logs("the driver lists no device files for it");
    expect(node.kubelet.lists.get(GPU).map(({ topology }) => topology?.nodes[0].ID)).toEqual([undefined, 1n, 1n]);
    const paths = ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap101", "/dev/nvidia-caps/nvidia-cap111"];
    expect(await node.reply([migUuid(1, 1)])).toEqual({
      envs: { NVIDIA_VISIBLE_DEVICES: "1:1" },
      devices: paths.map((path) => `/x${path}:${path}:rw`),
    });
  });

  test("single offers whole GPUs where none is partitioned", async () => {
    const node = await GpuNode.withSmi(2);
    await node.serve({ nvidia: { mig: "single" } });
    await node.holds(GPU, uuids(0, 1));
  });

  test.each([
    [{}, "1g.5gb, whole GPUs"],
    [{ migs: [] }, "1g.5gb, empty GPUs"],
    [{ migs: ["3g.20gb"] }, "1g.5gb, 3g.20gb"],
  ])("single offers nothing where a second GPU is %j", async (second, found) => {
    const node = await GpuNode.withSmi([{ migs: [SMALL] }, second]);
    const agent = await node.serve({ nvidia: { mig: "single" } });
    await agent.logs(`needs MIG devices of one profile only, but found ${found}`);
    await node.holds(GPU, []);
  });

  test("mixed makes an unshared resource of each profile that no other resource names", async () => {
    const node = await GpuNode.withSmi([{}, { migs: [SMALL, "1g.5gb+me", "3g.20gb"] }]);
    await node.serve(
      { socket: "nvidia-gpu.sock", replicas: 2, nvidia: { mig: "mixed" } },
      { name: "example.com/big", nvidia: { migProfile: "3g.20gb" } },
    );
    await node.holds(GPU, [uuid(0), `${uuid(0)}::1`]);
    await node.holds("nvidia.com/mig-1g.5gb", [migUuid(1, 0)]);
    await node.holds("nvidia.com/mig-1g.5gb.me", [migUuid(1, 1)]);
    await node.holds("example.com/big", [migUuid(1, 2)]);
    expect(node.sockets()).toEqual([
      "example.com-big.sock",
      "nvidia-gpu.sock",
      "nvidia-mig-1g.5gb.me.sock",
      "nvidia-mig-1g.5gb.sock",
    ]);
  });
});
