import { describe, expect, test } from "bun:test";
import { SimulatedNode } from "../testing/simulated-node.ts";

// Single schedules on the simulation's fake clock.

function serving(route = "direct", machine = {}) {
  const node = new SimulatedNode(machine);
  node.offer("a", ["x"], route);
  node.startKubelet();
  node.run(5000);
  expect(node.usable("a")).toEqual(["x"]);
  node.kubelet.registrations.length = 0;
  return node;
}

const seeds = (amount) => Array.from({ length: amount }, (_, seed) => ({ seed: seed * 7919 }));

test("a kubelet that has bound its socket but is not yet listening is dialled until it answers", () => {
  const node = new SimulatedNode();
  node.offer("a", ["x"]);
  for (const _ of ["booted", "wiped", "bound"]) node.kubelet.advance();
  node.run(60_000);
  node.kubelet.advance();
  node.run(300);
  expect(node.usable("a")).toEqual(["x"]);
});

test("a late file event causes no second registration", () => {
  const node = serving();
  node.events = "late";
  node.kubelet.crash();
  node.startKubelet();
  node.run(60_000);
  expect(node.kubelet.registrations).toEqual(["a"]);
});

test("discovery that repeats itself during a registration causes no second one", () => {
  const node = new SimulatedNode();
  node.startKubelet();
  for (let repeat = 0; repeat < 200; repeat++) {
    node.offer("a", repeat % 2 ? ["x", "y"] : ["y", "x"]);
    node.run(0.5);
  }
  node.run(5000);
  expect(node.kubelet.registrations).toEqual(["a"]);
  expect(node.socketsOf("a")).toHaveLength(1);
});

test("a deleted socket whose event is lost is put back by the slow poll", () => {
  const node = serving();
  node.events = "dropped";
  node.removeFile("direct", "a.sock");
  node.run(10_000);
  expect(node.socketsOf("a")).toHaveLength(1);
});

test.each(["direct", "plugin-watcher"])(
  "%s: an accepted registration with no stream is not counted, and is made again",
  (route) => {
    const node = serving(route);
    node.failures.push("no-stream");
    node.kubelet.cut("a");
    node.run(14_000);
    expect(node.agent.reconciler.registrationStatus("a").registered).toBe(false);
    node.run(4000);
    expect(node.usable("a")).toEqual(["x"]);
    expect(node.lines.join()).toContain("kubelet did not ask for the devices within 15 s");
  },
);

test("a failed Register beside a live stream leaves one stream, which kubelet is using", () => {
  for (const machine of seeds(30)) {
    const node = serving("direct", machine);
    node.failures.push("lose-reply");
    node.kubelet.cut("a");
    node.run(10_000);
    expect(node.usable("a")).toEqual(["x"]);
    expect([...node.agent.servers][0].connections.size).toBe(1);
  }
});

test("registering waits until kubelet has cleaned up after the last stream, also a previous agent's", () => {
  for (const machine of seeds(50)) {
    const node = serving("direct", machine);
    node.restartAgent();
    node.run(400);
    expect(node.usable("a")).toEqual(["x"]);
    expect(node.kubelet.registrations).toEqual(["a"]);
  }
});

test("moving between routes never has both, and outlasts the watcher's late removal", () => {
  for (const machine of seeds(20)) {
    const node = serving("plugin-watcher", machine);
    node.offer("a", ["x"], "direct");
    node.run(3000);
    expect(node.usable("a")).toEqual(["x"]);
    expect(node.socketsOf("a")).toEqual([{ directory: "direct", socket: "a.sock" }]);
  }
});

test("a permanent refusal costs a few tries a minute and one line, and a new kubelet is tried at once", () => {
  const node = serving();
  node.failures = Array(1000).fill("refuse");
  node.kubelet.cut("a");
  node.run(600_000);
  expect(node.kubelet.registrations.length).toBeWithin(60, 100);
  expect(node.lines.filter((line) => line.includes("failed to get"))).toHaveLength(1);

  node.failures = [];
  node.kubelet.crash();
  node.run(100);
  node.startKubelet();
  node.run(60);
  expect(node.usable("a")).toEqual(["x"]);
});

test("a stream that is cut as soon as it opens backs off too", () => {
  const node = serving();
  for (let ms = 0; ms < 60_000; ms += 50) {
    node.kubelet.cut("a");
    node.run(50);
  }
  expect(node.kubelet.registrations.length).toBeWithin(5, 25);
});

test("an idle agent says nothing and registers nothing", () => {
  const node = serving();
  node.lines.length = 0;
  node.run(3_600_000);
  expect([node.lines, node.kubelet.registrations]).toEqual([[], []]);
});

describe.each([
  ["up to 1.36", false],
  ["from 1.37", true],
])("another plugin on the same name, kubelet %s", (_, byPath) => {
  test("is reported and left alone, and the name is taken back once it has left", () => {
    const node = serving("direct", { byPath });
    node.toggleOtherPlugin("a");
    node.run(30_000);
    expect(node.lines).toContain("a: another plugin has registered this name; kubelet lists its devices (foreign)");
    expect(node.kubelet.registrations).toEqual([]);
    node.toggleOtherPlugin("a");
    node.run(byPath ? 65_000 : 2000);
    expect(node.usable("a")).toEqual(["x"]);
  });
});

test("a pod-resources API that is another kubelet's is reported, and acted on ever more rarely", () => {
  const node = serving();
  node.kubelet.view = () => new Map();
  node.run(3_600_000);
  expect(node.lines.filter((line) => line.endsWith("kubelet lists 0 of the 1 device offered"))).toHaveLength(6);
  expect(node.problems.list()).toMatchObject([{ message: expect.stringContaining("is kubelet.rootDir right") }]);
});
