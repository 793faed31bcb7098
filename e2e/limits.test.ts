import { afterAll, beforeAll, expect, test } from "bun:test";
import { linkSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster } from "./rig/cluster.ts";

const [MANY, LOOSE] = ["example.com/many", "example.com/loose"];

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
  // Different hardware, or warnings of an overlap would come and go with the flapping node.
  await cluster.makeNode("/run/limits/model-many", 1, 3);
  await cluster.makeNode("/run/limits/model-loose", 1, 5);
  const resources = [
    { name: MANY, paths: "/run/limits/tty*" },
    { name: LOOSE, paths: "/run/limits/loose" },
  ];
  await cluster.install({ resources });
}, 600_000);
afterAll(() => cluster?.down());

const at = (name) => cluster.path(`/run/limits/${name}`);
const plug = (name) => linkSync(at(name === "loose" ? "model-loose" : "model-many"), at(name));
const linesWith = (text, ...words) => text.split("\n").filter((line) => words.every((word) => line.includes(word)));

test("kubelet gets a burst of 2,000 nodes, and another resource's, from the same process", async () => {
  const pid = await cluster.unitProperty("devplugd", "MainPID");
  for (let number = 0; number < 2000; number++) plug(`tty${number}`);
  plug("loose");
  await cluster.untilHeld(LOOSE, ["/run/limits/loose"]);
  await eventually(async () => expect(await cluster.held(MANY)).toHaveLength(2000));
  expect(await cluster.unitProperty("devplugd", "MainPID")).toBe(pid);
});

test("a flapping node costs kubelet and the journal little, and is offered again once it settles", async () => {
  const [kubelet, journal] = [await cluster.follow("kubelet"), await cluster.follow("devplugd")];
  for (let turn = 0; turn < 50; turn++) {
    rmSync(cluster.path("/run/limits/loose"));
    await Bun.sleep(50);
    plug("loose");
    await Bun.sleep(50);
  }
  expect(await cluster.held(LOOSE)).toEqual([]);
  await cluster.untilHeld(LOOSE, ["/run/limits/loose"]);
  // Each of the first nine replugs makes up to three: unhealthy, removed and found.
  const lists = linesWith(await kubelet(), "Processed device updates for resource", LOOSE);
  expect(lists.length).toBeWithin(2, 31);
  expect(linesWith(await journal(), LOOSE).length).toBeWithin(2, 31);
  expect(linesWith(await journal(), "keeps coming and going")).toHaveLength(1);
});
