import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { NODE } from "../kube/node.ts";
import { FakeApi } from "../testing/fake-api.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { recordLog } from "../testing/fixtures.ts";
import { SLICE } from "./objects.ts";
import { Publisher } from "./publisher.ts";

const [EDGE, CAM] = ["edge", "usb-cam.example.com"];
const namesUpTo = (count) => Array.from({ length: count }, (_, index) => `d${index}`).sort();
const devicesNamed = (names) => names.toSorted().map((name) => ({ name, attributes: {} }));

class World {
  clock = new FakeClock();
  api = new FakeApi(this.clock);

  /** Starts a publisher, whose lists are filtered as the server would filter them. */
  start(names, { node = EDGE, driver = CAM, fate } = {}) {
    const { api, clock } = this;
    if (!api.get(NODE, { name: node })) api.create(NODE, { metadata: { name: node } });
    const unfiltered = api.client(fate);
    async function* list(...args) {
      for await (const page of unfiltered.list(...args)) {
        yield { ...page, items: page.items.filter(({ spec }) => spec.nodeName === node && spec.driver === driver) };
      }
    }
    const { problems, lines } = recordLog();
    const client = { ...unfiltered, list };
    const publisher = new Publisher({ client, clock, problems, resource: "r", driver, node, isRegistered: () => true });
    const publish = (next) => {
      publisher.publish(devicesNamed(next));
      clock.advance(60_000);
    };
    publish(names);
    return { publisher, publish, problems, lines };
  }

  /** Stores a pool as 0.2.0 did. */
  storeOldPool(names) {
    const resourceSliceCount = Math.ceil(names.length / 128);
    for (let index = 0; index < resourceSliceCount; index++) {
      const devices = devicesNamed(names).slice(index * 128, (index + 1) * 128);
      const spec = { driver: CAM, nodeName: EDGE, pool: { name: EDGE, generation: 7, resourceSliceCount }, devices };
      this.api.create(SLICE, { metadata: { name: `${EDGE}-${CAM}-${index}` }, spec });
    }
  }

  /** What the server held after each write that `act` caused. */
  statesDuring(act) {
    const slices = new Map(this.api.all(SLICE).map(({ metadata, spec }) => [metadata.name, spec]));
    const start = this.api.history.length;
    act();
    const writes = this.api.history.slice(start).filter(({ kind }) => kind === SLICE);
    return writes.map(({ type, object: { metadata, spec } }) => {
      if (type === "DELETED") slices.delete(metadata.name);
      else slices.set(metadata.name, spec);
      return viewsOf([...slices.values()]);
    });
  }

  get sliceNames() {
    return this.api.all(SLICE).map(({ metadata }) => metadata.name);
  }
}

/** The scheduler takes only the highest generation, and only once it has all of its slices. */
function viewsOf(specs) {
  const namesIn = (some) => some.flatMap(({ devices }) => devices.map(({ name }) => name)).sort();
  const newest = specs.filter(({ pool }) => pool.generation === Math.max(...specs.map((one) => one.pool.generation)));
  const isComplete = newest.every(({ pool }) => pool.resourceSliceCount === newest.length);
  return { listed: namesIn(specs), schedulable: isComplete ? namesIn(newest) : undefined };
}

test("two nodes whose names run together with their drivers' both publish", () => {
  const world = new World();
  world.start(["a"]);
  world.start(["b"], { node: "edge-usb", driver: "cam.example.com" });
  expect(world.sliceNames).toEqual([
    "edge-usb-cam.example.com-e5d4cb6ca64f-0",
    "edge-usb-cam.example.com-fc2971d4d1f8-0",
  ]);
});

test("the longest node and driver names make a valid slice name", () => {
  const world = new World();
  world.start(namesUpTo(10_000), { node: `${"n.".repeat(126)}n`, driver: "d".repeat(63) });
  expect(world.sliceNames).toHaveLength(79);
  for (const name of world.sliceNames) expect(name).toMatch(/^(?!.*(\.-|-\.))[a-z0-9][-.a-z0-9]{0,251}[0-9]$/);
});

test("a conflict that persists is reported until it ends", () => {
  const [first, world] = [new World(), new World()];
  first.start(["a"]);
  const { metadata } = world.api.create(SLICE, { metadata: { name: first.sliceNames[0] }, spec: { driver: "other" } });
  const { publisher, problems } = world.start(["a"]);
  expect([publisher.isCurrent, problems.list()]).toMatchObject([false, [{ topic: "slices", message: "it exists" }]]);
  world.api.delete(SLICE, metadata);
  world.clock.advance(10_000);
  expect([publisher.isCurrent, problems.list()]).toEqual([true, []]);
});

test("slices that kubelet deletes between a list and a write are not reported, however often that happens", () => {
  const world = new World();
  const { publish, lines } = world.start(["a"]);
  for (let round = 0; round < 20; round++) {
    world.clock.after(2, () => world.api.delete(SLICE, { name: world.sliceNames[0] }));
    publish([`d${round}`]);
  }
  expect([lines, world.api.all(SLICE)[0].spec.devices]).toEqual([[], devicesNamed(["d19"])]);
});

test.each([1, 128, 300, 1500])("a pool of %d devices under 0.2.0's names is taken over without a write", (count) => {
  const world = new World();
  world.storeOldPool(namesUpTo(count));
  expect(world.statesDuring(() => expect(world.start(namesUpTo(count)).publisher.isCurrent).toBe(true))).toEqual([]);
});

test.each([2, 300])("a pool of %d takes one write to lose or gain a device, and so is always complete", (count) => {
  const world = new World();
  world.storeOldPool(namesUpTo(count));
  const [fewer, more] = [namesUpTo(count).slice(1), ["a", ...namesUpTo(count).slice(1)]];
  const oldNames = world.sliceNames;
  expect(world.statesDuring(() => world.start(fewer).publish(more))).toEqual([
    { listed: fewer, schedulable: fewer },
    { listed: more, schedulable: more },
  ]);
  expect(world.sliceNames).toEqual(oldNames);
});

test("whatever changed during an upgrade and whichever calls fail, a device that stays is always listed once", () => {
  const all = namesUpTo(500);
  const range = fc.tuple(fc.nat(500), fc.nat(500), fc.integer({ min: 1, max: 3 }));
  const devices = range.map(([from, count, step]) => all.slice(from, from + count).filter((_, at) => at % step === 0));
  const fates = fc.array(fc.constantFrom({}, {}, { lose: "request" }, { lose: "reply" }), { maxLength: 12 });
  const property = fc.property(devices, devices, fates, (before, after, planned) => {
    const [world, pending] = [new World(), [...planned]];
    world.storeOldPool(before);
    const staying = new Set(before).intersection(new Set(after));
    for (const { listed, schedulable } of world.statesDuring(() =>
      world.start(after, { fate: () => pending.shift() ?? {} }),
    )) {
      expect(listed.filter((name) => staying.has(name))).toEqual([...staying].sort());
      expect(new Set(listed).size).toBe(listed.length);
      // The scheduler waits for a pool that is incomplete. It never sees a mixture of the two.
      if (schedulable?.length) expect(schedulable).toEqual(after);
    }
    expect(viewsOf(world.api.all(SLICE).map(({ spec }) => spec))).toEqual({ listed: after, schedulable: after });
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("slices that an interrupted change left behind are deleted, and the complete pool is not rewritten", () => {
  const world = new World();
  const pool = { name: EDGE, generation: 6, resourceSliceCount: 1 };
  const spec = { driver: CAM, nodeName: EDGE, pool, devices: devicesNamed(["d1"]) };
  world.api.create(SLICE, { metadata: { name: "a-leftover" }, spec });
  world.storeOldPool(namesUpTo(200));
  const names = namesUpTo(200);
  expect(world.statesDuring(() => world.start(names))).toEqual([{ listed: names, schedulable: names }]);
});
