import { expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { readySocketOf } from "../runtime/systemd.ts";
import { isServed } from "../runtime/unix-socket.ts";
import { eventually } from "../testing/eventually.ts";
import { hangOn, spawnCli, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const [STICKS, CPUS] = ["example.com/stick", "windriver.com/isolcpus"];
const STICK = "usb-A-if00-ttyUSB";
const RESOURCES = [
  { name: STICKS, usb: { vendor: "10c4", subsystem: "tty" } },
  { name: CPUS, isolatedCpus: true },
];

async function serving(prepare = (isolated) => write(isolated, "2\n")) {
  const node = new TestNode();
  const isolated = node.path("sys/devices/system/cpu/isolated");
  prepare(isolated);
  node.sysfs.stick("1-1", "ttyUSB0", "A");
  await node.kubelet.start();
  const old = node.spawnAgent(RESOURCES);
  await node.holds(STICKS, [STICK]);
  const startSuccessor = () => {
    const env = { DEVPLUGD_PREDECESSOR: String(old.child.pid), DEVPLUGD_READY_SOCKET: "1" };
    const successor = spawnCli(["run", "--config", node.configPath], { env });
    const isReady = () => isServed(readySocketOf(successor.child.pid));
    return { ...successor, isReady, untilReady: () => eventually(async () => expect(await isReady()).toBe(true)) };
  };
  return { node, old, isolated, startSuccessor };
}

const servingPids = async (node) =>
  JSON.parse((await node.cli("status", "--json")).stdout).agents.map(({ pid }) => pid);

test.each(["SIGTERM", "SIGKILL"])("a successor changes nothing until its predecessor ends by %s", async (signal) => {
  const { node, old, startSuccessor } = await serving();
  await node.holds(CPUS, ["2"]);
  const hardware = node.path("state/resources", STICKS, "hardware.json");
  await eventually(() => rmSync(hardware));
  const successor = startSuccessor();
  await successor.untilReady();
  expect(await servingPids(node)).toEqual([old.child.pid]);
  expect(node.kubelet.registrations).toHaveLength(2);
  expect(existsSync(hardware)).toBe(false);

  old.child.kill(signal);
  await node.kubelet.until(() => node.kubelet.registrations.length === 4);
  await node.holds(STICKS, [STICK]);
  expect(await servingPids(node)).toEqual([successor.child.pid]);
  await eventually(() => expect(readFileSync(hardware, "utf8")).toContain(STICK));
  node.sysfs.stick("1-2", "ttyUSB1", "B");
  await node.holds(STICKS, [STICK, "usb-B-if00-ttyUSB"]);
});

test("a successor is not ready while it cannot scan what its predecessor offers, and can be stopped", async () => {
  const { node, old, isolated, startSuccessor } = await serving();
  await node.holds(CPUS, ["2"]);
  hangOn(isolated);
  const successor = startSuccessor();
  await eventually(() => expect(successor.output.stderr).toContain(`${isolated} does not answer`));
  expect(await successor.isReady()).toBe(false);
  successor.child.kill();
  expect(await successor.finished).toMatchObject({ status: 1, stderr: expect.stringContaining("before taking over") });
  expect(await servingPids(node)).toEqual([old.child.pid]);
  await node.holds(CPUS, ["2"]);
});

test("a resource that the predecessor has no list for does not hold up the successor", async () => {
  await (await serving(hangOn)).startSuccessor().untilReady();
});

test("a successor refuses a broken config", async () => {
  const { node, startSuccessor } = await serving();
  write(node.path("etc/conf.d/extra.yaml"), "resourses: []");
  expect(await startSuccessor().finished).toMatchObject({ status: 2, stderr: expect.stringContaining("extra.yaml") });
});
