import { expect, spyOn, test } from "bun:test";
import * as fc from "fast-check";
import { Informer } from "../kube/informer.ts";
import { NODE } from "../kube/node.ts";
import { FakeApi } from "../testing/fake-api.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { afterTest, recordLog } from "../testing/fixtures.ts";
import { DriverRegistration } from "./driver-registration.ts";
import { SLICE } from "./objects.ts";
import { DEVICES_PER_SLICE } from "./pool.ts";
import { Publisher } from "./publisher.ts";

// A failure prints its seed and the shortest schedule that shows it. SEED and RUNS replay or widen the search.
const SEARCH = { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 1000) };
const SETTLE_MS = 60_000;
const DEVICES = Array.from({ length: 2 * DEVICES_PER_SLICE + 1 }, (_, index) => ({
  name: `d${index}`,
  attributes: {},
}));
const SIZES = [0, 1, 2, DEVICES_PER_SLICE, DEVICES_PER_SLICE + 1, DEVICES.length];

/** The real publisher and registration, between an API server and a plugin watcher that misbehave, on a fake clock. */
class World {
  clock = new FakeClock();
  api = new FakeApi(this.clock);
  devices = DEVICES.slice(0, 1);
  /** What becomes of the next calls to the API server, and of the next registrations. */
  fates = [];
  registrationResults = [];
  sockets = new Set();
  kubelet = { seen: new Set(), holds: undefined };

  constructor() {
    this.api.create(NODE, { metadata: { name: "n" } });
    this.startAgent();
  }

  startAgent() {
    const { clock } = this;
    const { log, problems } = recordLog();
    const context = { clock, log, problems, resource: "a.com/b", onRegistered: () => publisher.resync() };
    const client = this.api.client(() => this.fates.shift() ?? {});
    const publisher = new Publisher({
      ...context,
      client,
      driver: "b.a.com",
      node: "n",
      isRegistered: () => registration.registeredAt !== undefined,
    });
    const registration = new DriverRegistration({
      ...context,
      listen: async () => this.listen(),
      isKubeletUp: () => !!this.kubelet,
    });
    Object.assign(this, { publisher, registration, problems });
    publisher.publish(this.devices);
  }

  listen() {
    const socket = { isReachable: () => this.sockets.has(socket), close: () => this.sockets.delete(socket) };
    this.sockets.add(socket);
    this.clock.after(1, () => this.watchSockets());
    return socket;
  }

  /** Like kubelet's plugin watcher, tries each socket once. */
  watchSockets() {
    for (const socket of this.kubelet ? this.sockets.difference(this.kubelet.seen) : []) {
      this.kubelet.seen.add(socket);
      const result = this.registrationResults.shift();
      if (!result) this.kubelet.holds = socket;
      if (result !== "silence") this.registration.notified(result);
    }
  }

  wipe() {
    for (const { metadata } of this.api.all(SLICE)) this.api.delete(SLICE, metadata);
  }

  run(ms) {
    this.clock.advance(ms, () => {
      if (this.sockets.size > 1) throw new Error("there are two sockets");
    });
  }
}

const EVENTS = {
  kubeletCrash(world) {
    world.kubelet = undefined;
    world.registration.kubeletChanged();
  },
  kubeletStart(world, pick) {
    EVENTS.kubeletCrash(world);
    world.kubelet = { seen: new Set() };
    world.registration.kubeletChanged();
    world.watchSockets();
    world.clock.after(pick % 50, () => world.wipe());
  },
  agentCrash(world) {
    void Promise.all([world.publisher.stop(), world.registration.stop()]);
    world.run(0);
    world.startAgent();
  },
  deleteSocket(world) {
    world.sockets.clear();
    world.registration.check();
  },
  refuse: (world, pick) => world.registrationResults.push(pick % 2 ? "no" : "silence"),
  apiFailure(world, pick) {
    const fate = [{ lose: "request" }, { lose: "reply" }, { delayMs: pick }][pick % 3];
    world.fates.push(...Array(pick % 4).fill({}), fate);
  },
  hotPlug(world, pick) {
    world.devices = DEVICES.slice(0, SIZES[pick % SIZES.length]);
    world.publisher.publish(world.devices);
  },
};

const step = fc.tuple(fc.constantFrom(...Object.keys(EVENTS)), fc.nat(200), fc.constantFrom(0, 1, 3, 10, 2000));

function play(schedule) {
  const world = new World();
  for (const [event, pick, pauseMs] of schedule) {
    EVENTS[event](world, pick);
    world.run(pauseMs);
  }
  Object.assign(world, { fates: [], registrationResults: [] });
  if (!world.kubelet) EVENTS.kubeletStart(world, 0);
  world.run(SETTLE_MS);

  const slices = world.api.all(SLICE).map(({ spec }) => spec);
  const names = (devices) => devices.map(({ name }) => name).sort();
  expect(names(slices.flatMap(({ devices }) => devices))).toEqual(names(world.devices));
  for (const { pool } of slices) expect(pool).toEqual({ ...slices[0].pool, resourceSliceCount: slices.length });
  expect([...world.sockets]).toEqual([world.kubelet.holds]);
  expect(world.registration.registeredAt).toBeDefined();
  expect(world.problems.list()).toEqual([]);

  const writes = world.api.history.length;
  world.run(SETTLE_MS);
  expect(world.api.history.length).toBe(writes);
}

const search = () => fc.assert(fc.property(fc.array(step, { maxLength: 12 }), play), SEARCH);

test("whatever fails, the pool ends up whole, kubelet knows the driver, and then nothing is written", search);

test("the simulation fails without watching for slices that kubelet deletes", async () => {
  const spy = spyOn(Informer.prototype, "handleEvent").mockReturnValue(undefined);
  afterTest(() => spy.mockRestore());
  await expect((async () => search())()).rejects.toThrow("Property failed");
});

test("nothing is published before kubelet knows the driver", () => {
  const world = new World();
  world.registrationResults.push("silence");
  world.run(5000);
  expect(world.api.all(SLICE)).toEqual([]);
  world.run(15_000);
  expect(world.api.all(SLICE)).toHaveLength(1);
});

test("a pool's generation rises with each change, also past a predecessor's", () => {
  const world = new World();
  const generationAfter = (event, pick) => {
    EVENTS[event](world, pick);
    world.run(1000);
    return world.api.all(SLICE)[0].spec.pool.generation;
  };
  const steps = [["hotPlug", 1], ["hotPlug", 2], ["agentCrash"], ["hotPlug", 5], ["kubeletStart", 0]];
  expect(steps.map(([event, pick]) => generationAfter(event, pick))).toEqual([1, 2, 2, 3, 4]);
});
