import { expect, test } from "bun:test";
import { eventually } from "../testing/eventually.ts";
import { hangOn } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const [STICKS, PLAIN] = ["example.com/stick", "example.com/plain"];
const idOf = (serial) => `usb-${serial}-if00-ttyUSB`;
const resourcesOf = (node) => [
  { name: STICKS, usb: { vendor: "10c4", subsystem: "tty" } },
  { name: PLAIN, paths: node.path("dev/plain*") },
];

/** The resource that touches nothing hung follows a hot-plug, Allocate, and restarts of kubelet and the agent. */
async function expectOthersToGoOn(node) {
  const [first, second] = ["plain0", "plain1"].map((name) => node.path("dev", name));
  node.plug("plain0", "/dev/zero");
  await node.kubelet.start();
  const agent = node.spawnAgent(resourcesOf(node));
  await node.holds(PLAIN, [first]);
  node.plug("plain1", "/dev/full");
  await node.holds(PLAIN, [first, second]);
  expect((await node.kubelet.allocate(PLAIN, [second])).devices).toHaveLength(1);
  await node.restartKubelet();
  await node.holds(PLAIN, [first, second]);
  agent.child.kill();
  expect((await agent.finished).status).toBe(0);
  node.spawnAgent(resourcesOf(node));
  await node.holds(PLAIN, [first, second]);
}

function expectToName(node, path, ...commands) {
  const names = async (command) => {
    const { stdout, stderr } = await node.cli(command);
    expect(stdout + stderr).toContain(path);
  };
  return Promise.all(commands.map((command) => eventually(() => names(command))));
}

test("a hung sysfs attribute costs only its own device, and each command names it", async () => {
  const node = new TestNode();
  const hung = hangOn(`${node.path("sys")}${node.sysfs.stick("1-1", "ttyUSB0", "A")}/idVendor`);
  node.sysfs.stick("1-2", "ttyUSB1", "B");
  await expectOthersToGoOn(node);
  await node.holds(STICKS, [idOf("B")]);
  await expectToName(node, hung, "status", "doctor", "discover");
});

test("so do far more hung attributes than the runtime has threads by default", async () => {
  const node = new TestNode();
  for (let index = 1; index <= 100; index++) {
    hangOn(`${node.path("sys")}${node.sysfs.stick(`1-${index}`, `ttyUSB${index}`, `S${index}`)}/idVendor`);
  }
  await expectOthersToGoOn(node);
  await expectToName(node, "/idVendor", "status");
});

test("a hung state file is named, and costs no other resource", async () => {
  const node = new TestNode();
  node.sysfs.stick("1-1", "ttyUSB0", "A");
  const hung = hangOn(node.path("state/resources", STICKS, "hardware.json"));
  await expectOthersToGoOn(node);
  await expectToName(node, hung, "status", "doctor");
});
