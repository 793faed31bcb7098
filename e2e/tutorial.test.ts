// Runs each command of the tutorial, in order, and compares what it prints. The stick is in a simulated sysfs.
import { afterAll, beforeAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster } from "./rig/cluster.ts";
import { CHECKOUT } from "./rig/release.ts";

const MACHINE = "/run/machine";
const read = (file) => readFileSync(`${CHECKOUT}/${file}`, "utf8");
const steps = read("docs/tutorial.md")
  .split(/^## /m)
  .filter((text) => /^\d/.test(text));

let cluster: Cluster;
let sysfs: ReturnType<Cluster["fakeSysfs"]>;
let stick: string;

/** What the reader does by hand before a step's commands, by its number. */
const BY_HAND = {
  2: () => (stick = sysfs.stick("1-1", "ttyUSB0", "A7K2", "188:0")),
  5: () => sysfs.remove(stick),
  6: () => sysfs.stick("1-2", "ttyUSB1", "A7K2", "188:1"),
};

/** The rig has no registry and no pod network, and `bun run test:cluster` has built the executable. */
const forRig = (command) =>
  command
    .replace(/^npx .* run build$/m, "")
    .replace("image: busybox", "image: localhost/busybox:rig")
    .replace(/^spec:$/m, "spec:\n  hostNetwork: true\n  automountServiceAccountToken: false");

const run = (command) =>
  cluster.attempt("bash", "-ec", `exec 2>&1; sudo() { "$@"; }; cd ${CHECKOUT}\n${forRig(command)}`);

/** Leaves out what differs between two runs: times, process IDs and the widths of columns. */
const comparable = (text) =>
  text
    .replaceAll(MACHINE, "")
    .replace(/pid \d+|\b\d+[sm]\b|[A-Z][a-z]{2} +\d+ \d\d:\d\d/g, "*")
    .replace(/ +/g, " ")
    .trim();

/** A `console` block only reads, so it may be repeated until the agent and kubelet have caught up. */
async function expectShown(block) {
  for (const [, command, shown] of block.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)) {
    await eventually(async () => expect(comparable((await run(command)).stdout)).toBe(comparable(shown)));
  }
}

beforeAll(async () => {
  cluster = await Cluster.up();
  sysfs = cluster.fakeSysfs(MACHINE);
  const directories = Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${MACHINE}/${name}`]));
  cluster.write("/etc/devplugd/conf.d/machine.yaml", JSON.stringify({ directories }));
}, 600_000);
afterAll(() => cluster?.down());

test.each(steps.map((text) => [text.split("\n")[0], text]))("%s", async (title, text) => {
  const number = Number.parseInt(title, 10);
  BY_HAND[number]?.();
  const blocks = [...text.matchAll(/^```(sh|console)\n(.*?)^```$/gms)];
  expect(blocks).not.toBeEmpty();
  for (const [, kind, block] of blocks) {
    if (kind === "console") await expectShown(block);
    else expect(await run(block)).toMatchObject({ status: 0 });
  }
  // The README shows the same node.
  if (number === 4) await expectShown(/^```console\n(.*?)^```$/ms.exec(read("README.md"))[1]);
});
