import { expect, test } from "bun:test";
import { eventually } from "../testing/eventually.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "example.com/thing";

test("an agent without a free descriptor says so in one line, and recovers", async () => {
  const node = new TestNode();
  await node.kubelet.start();
  const { child, output } = node.spawnAgent([{ name: NAME, paths: node.path("dev/tty*") }]);
  await node.holds(NAME, []);
  const setLimit = (limit) => Bun.$`prlimit --pid ${child.pid} --nofile=${limit}:`.quiet();
  await setLimit(3);
  const path = node.plug("tty0");
  expect((await node.cli("status")).stderr).toContain("raise its limit on file descriptors");
  await eventually(() => expect(output.stderr.match(/the agent has too many open files/g)).toHaveLength(1));
  expect(output.stderr.trim().split("\n")).toEqual(output.stderr.match(/^\d{4}-.*$/gm));

  await setLimit(1024);
  await node.holds(NAME, [path]);
  await eventually(async () => expect((await node.cli("status")).stdout).not.toContain("too many open files"));
});
