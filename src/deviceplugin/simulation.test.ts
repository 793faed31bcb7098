import { describe, expect, spyOn, test } from "bun:test";
import * as fc from "fast-check";
import { WorkQueue } from "../runtime/work-queue.ts";
import { afterTest } from "../testing/fixtures.ts";
import { SimulatedNode } from "../testing/simulated-node.ts";
import { AllocatableCheck } from "./allocatable-check.ts";
import { Registration } from "./registration.ts";

// A failure prints its seed and the shortest schedule that shows it. SEED and RUNS replay or widen the search.
const SEARCH = { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 3000) };
const NAMES = ["a", "b", "c"];
const SETTLE_MS = 130_000;

const EVENTS = {
  kubeletStep: (node) => node.kubelet.advance(),
  kubeletStart: (node) => node.startKubelet(),
  kubeletCrash: (node) => node.kubelet.crash(),
  agentCrash: (node) => node.restartAgent(),
  deleteSocket(node, name) {
    for (const { directory, socket } of node.socketsOf(name)) node.removeFile(directory, socket);
  },
  cutStream: (node, name) => node.kubelet.cut(name),
  cutLink: (node) => node.kubelet.cutLinks(),
  fileEvents(node, _, pick) {
    node.events = ["prompt", "late", "dropped"][pick % 3];
  },
  failRegister: (node, _, pick) => node.failures.push(["refuse", "no-stream", "lose-reply"][pick % 3]),
  // The other plugin registers at a quiet moment and stays until the allocatable check has run. A shorter visit can
  // leave no trace in what kubelet reports.
  otherPlugin(node, name) {
    if (node.otherPlugins.has(name)) return node.toggleOtherPlugin(name);
    node.run(20_000);
    if (node.desired.has(name) && !node.usable(name)) return;
    node.toggleOtherPlugin(name);
    node.run(35_000);
  },
  edit: (node, name, pick) => node.offer(name, ["x", "y", "z"].slice(pick % 4), routeOf(pick), pick % 7 === 0),
  remove: (node, name) => node.withdraw(name),
  rediscover(node, name, pick) {
    const { devices, route, checkBeforeStart } = node.desired.get(name) ?? {};
    const ids = devices?.map(({ id }) => id).slice(pick % 5 === 0 ? 1 : 0);
    for (let repeat = 0; ids && repeat < 5; repeat++) node.offer(name, ids.reverse(), route, checkBeforeStart);
  },
};

const routeOf = (pick) => (pick % 3 === 0 ? "plugin-watcher" : "direct");

const steps = fc.record({
  event: fc.constantFrom(...Object.keys(EVENTS), "kubeletStep", "kubeletStart"),
  name: fc.constantFrom(...NAMES),
  pick: fc.nat(83),
  thenMs: fc.constantFrom(0, 0, 1, 3, 10, 30, 100, 400, 2000),
});

const converges = fc.property(
  fc.record({ seed: fc.nat(), byPath: fc.boolean() }),
  fc.array(steps, { maxLength: 30, size: "max" }),
  (machine, schedule) => {
    const node = new SimulatedNode(machine);
    node.offer("a", ["x", "y"]);
    node.offer("b", ["x"], "plugin-watcher");
    for (const { event, name, pick, thenMs } of schedule) {
      EVENTS[event](node, name, pick);
      node.run(thenMs);
    }

    node.failures = [];
    for (const name of [...node.otherPlugins.keys()]) node.toggleOtherPlugin(name);
    node.startKubelet();
    node.run(SETTLE_MS);
    for (const name of NAMES) {
      const wanted = node.desired.get(name);
      if (wanted) expect(node.usable(name)?.toSorted()).toEqual([...wanted.slots.keys()].sort());
      else expect(node.usable(name)).toBeUndefined();
      expect(node.socketsOf(name)).toHaveLength(wanted ? 1 : 0);
    }

    const settled = node.kubelet.registrations.length;
    for (const socket of ["kubelet.sock", "a.sock", undefined]) node.agent.onChange(socket);
    node.run(5000);
    expect(node.kubelet.registrations).toHaveLength(settled);
  },
);

test("whatever fails, in whatever order, kubelet ends up holding the right lists", async () => {
  await fc.assert(converges, SEARCH);
}, 600_000);

describe("the simulation fails", () => {
  function failureWithout(prototype, method, replacement) {
    const spy = spyOn(prototype, method).mockImplementation(replacement);
    afterTest(() => spy.mockRestore());
    return fc.assert(converges, { seed: 1, numRuns: 3000, endOnFailure: true }).catch(({ cause }) => cause.message);
  }

  test("without waiting for kubelet to clean up after the last stream", async () => {
    expect(await failureWithout(Registration.prototype, "isCleanupPending", async () => false)).toContain("toEqual");
  });

  test("without checking kubelet's allocatable devices", async () => {
    expect(await failureWithout(AllocatableCheck.prototype, "decide", () => true)).toContain("toEqual");
  });

  test("without one run per key at a time", async () => {
    const { add } = WorkQueue.prototype;
    function addRegardless(key) {
      const entry = this.entries.get(key);
      if (entry) entry.run = undefined;
      add.call(this, key);
    }
    expect(await failureWithout(WorkQueue.prototype, "add", addRegardless)).toMatch(/two (operations|sockets)/);
  });
});
