import { describe, expect, test } from "bun:test";
import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { eventually } from "../testing/eventually.ts";
import { FakeRuntime } from "../testing/fake-runtime.ts";
import { FakeSysfs } from "../testing/fake-sysfs.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "example.com/stick";
const STICKS = { name: NAME, usb: { vendor: "10c4", subsystem: "tty" }, containerPath: "/dev/stick" };
/** As in the kernel, a node's number goes with its name. */
const NUMBERS = ["1:5", "1:7", "1:8"];
const REAL_NODES = { "1:5": "/dev/zero", "1:7": "/dev/full", "1:8": "/dev/random" };
const numberAt = (index) => `char/${NUMBERS[index]}`;

async function withStick(resourceOf) {
  const node = new TestNode();
  node.sysfs = new FakeSysfs(node.root, (path, number) => symlinkSync(REAL_NODES[number] ?? "/dev/null", path));
  const plugged = {};
  const plug = (serial, port, index) => {
    plugged[serial] = node.sysfs.stick(port, `ttyUSB${index}`, serial, NUMBERS[index]);
  };
  plug("A", "1-1", 0);
  await node.kubelet.start();
  const runtime = await FakeRuntime.start(node);
  const start = () => node.startAgent([resourceOf(node)], { helperSocket: runtime.helperSocket });
  const agent = await start();
  await node.kubelet.until(() => node.kubelet.healthy(NAME).length > 0);
  await runtime.run("pod", NAME);
  await eventually(() => expect(readdirSync(node.path("runtime/grants"))).toEqual([expect.stringMatching(/^\w/)]));
  const has = (...numbers) =>
    eventually(() => expect(Object.values(runtime.containers.get("pod").nodes)).toEqual(numbers));
  const troubles = (expected, of = agent) =>
    eventually(async () => expect((await of.report()).containers).toMatchObject(expected));
  return { node, runtime, agent, start, plug, has, troubles, unplug: (serial) => node.sysfs.remove(plugged[serial]) };
}

describe.each([
  ["serials", () => STICKS],
  ["ids: path", () => ({ ...STICKS, ids: "path" })],
  [
    "generic-device-plugin's IDs",
    (node) => ({ name: NAME, generic: [{ paths: [{ path: node.path("dev/ttyUSB*") }] }] }),
  ],
])("with %s", (_, resourceOf) => {
  test("a container is fenced off from the stick that takes its node, and gets its own back at the same path", async () => {
    const { runtime, plug, unplug, has, troubles } = await withStick(resourceOf);
    const paths = Object.keys(runtime.containers.get("pod").nodes);
    unplug("A");
    await has();
    plug("B", "1-1", 0);
    await troubles([{ pod: "pod", namespace: "default", state: "fenced" }]);
    plug("A", "1-2", 1);
    await has(numberAt(1));
    expect(Object.keys(runtime.containers.get("pod").nodes)).toEqual(paths);
    await troubles([]);
  });

  test("a swap while the agent is down is repaired at its start", async () => {
    const { agent, start, plug, unplug, has } = await withStick(resourceOf);
    await agent.stop();
    unplug("A");
    plug("B", "1-1", 0);
    plug("A", "1-3", 2);
    await start();
    await has(numberAt(2));
  });
});

test("hardware that a container has followed to another ID goes to no other pod until that one has gone", async () => {
  const { node, plug, unplug, has } = await withStick(() => ({ ...STICKS, ids: "path" }));
  unplug("A");
  plug("B", "1-1", 0);
  plug("A", "1-2", 1);
  await has(numberAt(1));
  await node.holds(NAME, ["ttyUSB0"]);
  node.kubelet.deletePod("pod");
  await node.holds(NAME, ["ttyUSB0", "ttyUSB1"]);
});

describe("with the runtime down, a fence is still made", () => {
  async function guarded() {
    const setting = await withStick(() => STICKS);
    const directory = setting.node.path("runtime/grants");
    const { id } = setting.runtime.containers.get("pod");
    await eventually(() => expect(readFileSync(join(directory, readdirSync(directory)[0]), "utf8")).toContain(id));
    setting.runtime.isDown = true;
    return setting;
  }

  test("by a running agent", async () => {
    const { runtime, unplug } = await guarded();
    unplug("A");
    await eventually(() => expect(runtime.fenced).toEqual([numberAt(0)]));
  });

  test("by an agent that starts after the unplug", async () => {
    const { agent, start, runtime, unplug } = await guarded();
    await agent.stop();
    unplug("A");
    await start();
    await eventually(() => expect(runtime.fenced).toEqual([numberAt(0)]));
  });

  test("by an agent that is stopped before it has seen the unplug", async () => {
    const { agent, runtime, unplug } = await guarded();
    unplug("A");
    await agent.stop();
    expect(runtime.fenced).toEqual([numberAt(0)]);
  });
});

test("onReplug: none holds across a restart, until the resource is configured again", async () => {
  const { node, agent, runtime, unplug, has, troubles } = await withStick(() => ({ ...STICKS, onReplug: "none" }));
  await eventually(() => expect(runtime.inspections).toBeGreaterThan(0));
  await agent.stop();
  unplug("A");
  const next = await node.startAgent([], { helperSocket: runtime.helperSocket });
  await troubles([{ state: "stale", reason: expect.stringContaining("onReplug is none") }], next);
  await has(numberAt(0));
  expect(runtime.fenced).toEqual([]);
});

test("with ids: port, a container gets the stick that replaces its own", async () => {
  const { plug, unplug, has } = await withStick(() => ({ ...STICKS, ids: "port" }));
  unplug("A");
  plug("B", "1-1", 1);
  await has(numberAt(1));
});

test("removing the resource takes nothing from a container, but an unplug still fences it", async () => {
  const { node, agent, unplug, has, troubles } = await withStick(() => STICKS);
  await agent.configure(node.parse([]));
  await troubles([]);
  await has(numberAt(0));
  unplug("A");
  await has();
});

test.each([
  ["onReplug is none", { onReplug: "none" }, undefined],
  ["the helper has no way", {}, "the helper has no way"],
])("a container that stays stale is reported: %s", async (reason, settings, helperError) => {
  const { runtime, plug, unplug, has, troubles } = await withStick(() => ({ ...STICKS, ...settings }));
  runtime.helperError = helperError;
  unplug("A");
  plug("A", "1-1", 1);
  await troubles([{ pod: "pod", state: "stale", reason: expect.stringContaining(reason) }]);
  await has(numberAt(0));
  runtime.helperError = undefined;
  if (helperError) await troubles([]);
});

test("a container that cannot start on a replaced stick is reported as stuck", async () => {
  const { runtime, plug, unplug, troubles } = await withStick(() => STICKS);
  runtime.containers.delete("pod");
  unplug("A");
  plug("NEW", "1-1", 0);
  await troubles([{ pod: "pod", state: "stuck", reason: "cannot start without /dev/stick" }]);
});

describe("a reply", () => {
  async function served(resource, prepare) {
    const node = new TestNode();
    const usb = node.sysfs.stick("1-1", "ttyUSB0", "A");
    await node.kubelet.start();
    const runtime = await FakeRuntime.start(node);
    runtime.config.enableCDI = true;
    prepare?.(runtime);
    await node.startAgent([{ name: NAME, ...resource }], { helperSocket: runtime.helperSocket });
    await node.kubelet.until(() => node.kubelet.healthy(NAME).length > 0);
    const specs = () => (existsSync(node.path("cdi")) ? readdirSync(node.path("cdi")) : []);
    const nodes = () =>
      JSON.parse(readFileSync(node.path("cdi", specs()[0]), "utf8")).devices[0].containerEdits.deviceNodes;
    return { node, usb, specs, nodes, admit: async () => (await node.kubelet.admit("pod", NAME)).reply };
  }
  const RAW = { usb: { vendor: "10c4" } };

  test("for a raw USB node names a CDI spec, which follows the node's name and is gone while the device is", async () => {
    const { node, usb, specs, nodes, admit } = await served(RAW);
    const reply = await admit();
    expect([reply.devices, Object.values(reply.annotations)]).toEqual([[], reply.cdiDevices.map(({ name }) => name)]);
    const [{ path }] = nodes();
    node.sysfs.remove(usb);
    await eventually(() => expect(specs()).toEqual([]));
    node.sysfs.stick("1-2", "ttyUSB0", "A");
    await eventually(() => expect(nodes()).toMatchObject([{ path: expect.stringMatching(/^\/dev\/bus\/usb/) }]));
    expect(nodes()[0].path).not.toBe(path);
  });

  test.each([
    ["a tty on containerd", STICKS, undefined, 1],
    ["a raw node without CDI", RAW, (runtime) => Object.assign(runtime.config, { enableCDI: false }), 1],
    ["a tty on CRI-O", STICKS, (runtime) => Object.assign(runtime, { name: "cri-o", config: undefined }), 0],
  ])("for %s has this many links", async (_, resource, prepare, links) => {
    const reply = await (await served(resource, prepare)).admit();
    expect([reply.devices.length, reply.cdiDevices.length]).toEqual([links, 1 - links]);
  });

  test("with an owner is refused without CDI, and the error says why", async () => {
    const { admit } = await served({ ...STICKS, owner: { uid: 1000 } }, (runtime) =>
      Object.assign(runtime.config, { enableCDI: false }),
    );
    await expect(admit()).rejects.toThrow("enable_cdi");
  });
});
