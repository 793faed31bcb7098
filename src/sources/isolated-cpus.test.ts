import { expect, test } from "bun:test";
import { renameSync } from "node:fs";
import { write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { parseCpuList } from "./isolated-cpus.ts";

const NAME = "windriver.com/isolcpus";

test.each([
  ["2-5,34\n", [2, 3, 4, 5, 34]],
  ["\n", []],
  ["(null)\n", []],
  ["3,1,3", [1, 3]],
])("%j is a CPU list", (text, cpus) => {
  expect(parseCpuList(text)).toEqual(cpus);
});

test.each(["5-2", "a", "1,,2", "0-99999999999"])("%j is not", (text) => {
  expect(() => parseCpuList(text)).toThrow("is not a CPU number or range");
});

test("CPUs are served as StarlingX's plugin serves them", async () => {
  const resources = (node) => {
    write(node.path("sys/devices/system/cpu/isolated"), "2,34\n");
    write(node.path("sys/devices/system/cpu/cpu34/node1"));
    return [{ name: NAME, isolatedCpus: true }];
  };
  const { node, kubelet } = await TestNode.serving(resources, { isVendorMode: true });
  expect(node.sockets()).toEqual(["windriver.com-isolcpus.sock"]);
  expect(kubelet.plugins.get(NAME).options).toMatchObject({
    getPreferredAllocationAvailable: false,
    preStartRequired: false,
  });
  expect(kubelet.lists.get(NAME).map(({ ID, topology }) => [ID, topology?.nodes.map((numa) => numa.ID)])).toEqual([
    ["2", undefined],
    ["34", [1n]],
  ]);
  const reply = await kubelet.allocate(NAME, ["34", "2"]);
  expect(reply.envs).toEqual({});
  expect(reply.devices).toMatchObject([
    { hostPath: "/dev/cpu/34/cpuid", containerPath: "/dev/cpu/34/cpuid", permissions: "r" },
    { hostPath: "/dev/cpu/2/cpuid", containerPath: "/dev/cpu/2/cpuid", permissions: "r" },
  ]);
});

test("with no CPU isolated there is no socket, and a scan that fails removes nothing", async () => {
  const node = new TestNode();
  const isolated = write(node.path("sys/devices/system/cpu/isolated"), "\n");
  await node.kubelet.start();
  const agent = await node.startAgent([{ name: NAME, isolatedCpus: true }]);
  await agent.logs("connected to kubelet");
  expect(node.sockets()).toEqual([]);

  write(isolated, "3\n");
  await node.holds(NAME, ["3"]);
  renameSync(write(`${isolated}.new`, "garbage"), isolated);
  await agent.logs('"garbage" is not a CPU number');
  expect(node.kubelet.healthy(NAME)).toEqual(["3"]);
});
