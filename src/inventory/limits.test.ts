import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { SLICE } from "../dra/objects.ts";
import { toDnsLabel } from "../model/names.ts";
import { eventually } from "../testing/eventually.ts";
import { device } from "../testing/fixtures.ts";
import { linkTarget } from "../testing/link-target.ts";
import { TestNode } from "../testing/node.ts";
import { withinLimits } from "./limits.ts";

const NAME = "example.com/thing";
const idsOf = (agent) => agent.state.get(NAME)?.wanted?.devices.map(({ id }) => id);

test("room goes to the preferred devices first, and the list keeps its order", () => {
  const devices = [..."abcd"].map((id) => device(id));
  expect(withinLimits({ api: "dra", replicas: 5000 }, devices, [["d"], ["b", "c"]])).toEqual({
    devices: [device("b"), device("d")],
    excess: "it has 20000 replicas in all, and DRA serves at most 10000; left out: a, c",
  });
});

test("a device past DRA's limit is left out until there is room, and what was published stays", async () => {
  const node = new TestNode();
  await node.kubelet.start();
  const first = node.plug("tty1");
  const resources = [{ name: NAME, api: "dra", paths: node.path("dev/tty*"), replicas: 5001 }];
  const agent = await node.startAgent(resources);
  const published = () => node.api.all(SLICE).flatMap(({ spec }) => spec.devices.map(({ name }) => name));
  await eventually(() => expect(published()).toHaveLength(5001), 20_000);

  const late = node.plug("tty0");
  await agent.logs(`DRA serves at most 10000; left out: ${late}`);
  expect(agent.problems.of(NAME)).toMatchObject([{ topic: "size" }]);
  expect([idsOf(agent), published().length]).toEqual([[first], 5001]);
  node.writeConfig(resources);
  expect((await node.cli("discover")).stdout).toContain("DRA serves at most 10000; left out:");

  rmSync(first);
  await eventually(() => expect(published()).toContain(toDnsLabel(late)), 20_000);
  expect(agent.problems.of(NAME)).toEqual([]);
});

test("a device past kubelet's limit is left out, and after a restart it does not displace a held one", async () => {
  const resources = (node) => [{ name: NAME, paths: node.path("dev/tty*"), replicas: 50_000 }];
  const { node, kubelet, agent } = await TestNode.serving((node) => node.plug("tty1") && resources(node));
  await kubelet.admit("holder", NAME);
  const late = node.plug("tty0");
  await agent.logs(`replicas fit; left out: ${late}`);
  expect(idsOf(agent)).toEqual([node.path("dev/tty1")]);

  await agent.stop();
  const next = await node.startAgent(resources(node));
  await next.logs(`left out: ${late}`);
  expect(idsOf(next)).toEqual([node.path("dev/tty1")]);
});

test("a flapping device is held unhealthy and reported once, while its link follows it", async () => {
  const node = new TestNode();
  let stick = node.sysfs.stick("1-1", "ttyUSB0", "A");
  await node.kubelet.start();
  const agent = await node.startAgent([{ name: NAME, usb: { vendor: "10c4", subsystem: "tty" } }]);
  await eventually(() => expect(node.kubelet.healthy(NAME)).toHaveLength(1));
  const ids = node.kubelet.healthy(NAME);
  const link = (await node.kubelet.allocate(NAME, ids)).devices[0].hostPath;
  const flap = async (times) => {
    for (let turn = 1; turn <= times; turn++) {
      node.sysfs.remove(stick);
      await eventually(() => expect(() => linkTarget(link)).toThrow());
      stick = node.sysfs.stick("1-1", `ttyUSB${turn}`, "A");
      await eventually(() => expect(linkTarget(link)).toEndWith(`ttyUSB${turn}`));
    }
  };
  await flap(9);
  await node.holds(NAME, ids);
  await flap(1);
  await node.holds(NAME, []);
  const [list, lines] = [node.kubelet.lists.get(NAME), [...agent.lines]];
  await flap(10);
  expect(node.kubelet.lists.get(NAME)).toBe(list);
  expect(agent.lines).toEqual(lines);
  expect(lines.filter((line) => line.includes("keeps coming and going"))).toHaveLength(1);
  await eventually(() => expect(node.kubelet.healthy(NAME)).toEqual(ids), 20_000);
});

test("the warning about a link to a flapping node is not logged again each time", async () => {
  const { node, agent } = await TestNode.serving((node) => {
    node.plug("target");
    return [{ name: NAME, paths: node.plug("link", "target") }];
  });
  const scanned = (isThere) =>
    eventually(() => expect(agent.inventory.scanners.get(NAME).damper.present.size).toBe(Number(isThere)));
  for (let turn = 0; turn < 20; turn++) {
    rmSync(node.path("dev/target"));
    await scanned(false);
    node.plug("target");
    await scanned(true);
  }
  expect(agent.lines.filter((line) => line.includes("leads nowhere"))).toHaveLength(10);
});
