import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { eventually } from "../testing/eventually.ts";
import { write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "example.com/thing";

async function serve(present, patterns, more = {}) {
  const served = await TestNode.serving((node) => {
    for (const name of present) node.plug(name);
    return [{ name: NAME, paths: patterns.map((pattern) => node.path("dev", pattern)), ...more }];
  });
  const { node, kubelet } = served;
  const holds = (...names) =>
    node.holds(
      NAME,
      names.map((name) => node.path("dev", name)),
    );
  const nodesOf = async (id) =>
    (await kubelet.allocate(NAME, [id])).devices.map(({ hostPath }) => hostPath.replace(node.path("dev/"), ""));
  return { ...served, holds, nodesOf };
}

test("each match is one device, however many patterns match it", async () => {
  const { kubelet, node } = await serve(
    ["ttyA0", "ttyB1", "ttyC2", "bus/1/x", ".hidden"],
    ["tty{A,B}[0-9]", "*A0", "*/*/x", "*den"],
  );
  expect(kubelet.healthy(NAME)).toEqual(["ttyA0", "ttyB1", "bus/1/x"].map((name) => node.path("dev", name)));
});

test("a node under /dev is named by the rest of its path", async () => {
  const { kubelet } = await TestNode.serving(() => [{ name: NAME, paths: ["/dev/null", "/dev//zero"], replicas: 2 }]);
  expect(kubelet.healthy(NAME)).toEqual(["null", "null::1", "zero", "zero::1"]);
});

test("devices that come late or go change the open stream, with no new registration", async () => {
  const { node, kubelet, holds } = await serve([], ["serial/*/stick*"]);
  await holds();
  node.plug("serial/by-id/stick1");
  node.plug("serial/by-id/stick2");
  await holds("serial/by-id/stick1", "serial/by-id/stick2");
  rmSync(node.path("dev/serial"), { recursive: true });
  await eventually(() => expect(kubelet.lists.get(NAME)).toEqual([]));
  node.plug("serial/by-path/stick3");
  await holds("serial/by-path/stick3");
  expect(kubelet.registrations).toHaveLength(1);
});

test("a dangling link and a plain file are skipped and reported, and the link counts once its target appears", async () => {
  const { node, agent, holds, nodesOf } = await serve(["good"], ["*"]);
  node.plug("link", "../elsewhere/target");
  write(node.path("dev/file"));
  await agent.logs(`the link leads nowhere: ${node.path("dev/link")}`);
  await agent.logs(`not a device file: ${node.path("dev/file")}`);
  await holds("good");
  node.plug("../elsewhere/target");
  await holds("good", "link");
  expect(await nodesOf(node.path("dev/link"))).toEqual(["link"]);
});

test("a directory named outright is one device; one matched by a glob is none", async () => {
  const { node, holds, nodesOf } = await serve(["snd/pcm", "snd/control", "snd/by-id/x"], ["snd", "s*"]);
  await holds("snd");
  expect(await nodesOf(node.path("dev/snd"))).toEqual(["snd/control", "snd/pcm"]);
});

test("group: all makes one device, once every pattern has a match", async () => {
  const { node, holds, nodesOf } = await serve(["pcm0", "pcm1"], ["control", "pcm*"], { group: "all" });
  await holds();
  node.plug("control");
  await node.holds(NAME, ["all"]);
  expect(await nodesOf("all")).toEqual(["control", "pcm0", "pcm1"]);
});
