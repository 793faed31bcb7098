import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { NODE } from "../../kube/node.ts";
import { controlledBy } from "../../kube/objects.ts";
import { FakeApi } from "../../testing/fake-api.ts";
import { FakeClock } from "../../testing/fake-clock.ts";
import { CONFIGURATION, INSTANCE } from "../objects.ts";
import { Controller } from "./controller.ts";
import { JOB, POD, SERVICE } from "./objects.ts";

const GRACE_MS = 300_000;
const at = (name) => ({ namespace: "home", name });
const podSpec = (version) => ({ brokerSpec: { brokerPodSpec: { version } } });

class World {
  clock = new FakeClock();
  api = new FakeApi(this.clock);
  fate = () => ({});

  constructor(spec = podSpec(0)) {
    for (const name of ["a", "b"]) this.api.create(NODE, { metadata: { name } });
    for (const name of ["a", "b"]) this.setReady(name, true);
    this.api.create(CONFIGURATION, { metadata: at("cam"), spec });
    this.start();
  }

  start() {
    void this.controller?.stop();
    const client = this.api.client(() => this.fate());
    this.controller = new Controller({ client, clock: this.clock, log() {}, nodeGraceMs: GRACE_MS });
  }

  setReady(name, ready) {
    this.api.mergePatch(
      NODE,
      { name },
      { status: { conditions: [{ type: "Ready", status: ready ? "True" : "False" }] } },
    );
  }

  setInstance(name, nodes) {
    if (this.api.get(INSTANCE, at(name))) return this.api.mergePatch(INSTANCE, at(name), { spec: { nodes } });
    const ownerReferences = [controlledBy(CONFIGURATION, this.api.get(CONFIGURATION, at("cam")))];
    const spec = { configurationName: "cam", shared: true, nodes };
    return this.api.create(INSTANCE, { metadata: { ...at(name), ownerReferences }, spec });
  }

  namesAfter(ms, kind) {
    this.clock.advance(ms);
    return this.api
      .all(kind)
      .map(({ metadata }) => metadata.name)
      .sort();
  }
}

test("after any edits, restarts and lost messages the brokers are right, and nothing more is written", () => {
  const services = { instanceServiceSpec: {}, configurationServiceSpec: {} };
  const instance = fc.constantFrom("cam-1", "cam-2");
  const acts = {
    setInstance: (world, name, nodes) => world.setInstance(name, nodes),
    unplug: ({ api }, name) => api.delete(INSTANCE, at(name)),
    edit: ({ api }, version) => api.mergePatch(CONFIGURATION, at("cam"), { spec: podSpec(version) }),
    deleteAll: ({ api }, kind) => api.all(kind).map(({ metadata }) => api.delete(kind, metadata)),
    restart: (world) => world.start(),
    wait: ({ clock }, ms) => clock.advance(ms),
  };
  const act = fc.oneof(
    fc.tuple(fc.constant("setInstance"), instance, fc.subarray(["a", "b"], { minLength: 1 })),
    fc.tuple(fc.constant("unplug"), instance),
    fc.tuple(fc.constant("edit"), fc.nat(2)),
    fc.tuple(fc.constant("deleteAll"), fc.constantFrom(POD, SERVICE)),
    fc.constant(["restart"]),
    { weight: 4, arbitrary: fc.tuple(fc.constant("wait"), fc.nat(1500)) },
  );
  const fate = fc.record({ delayMs: fc.nat(200), lose: fc.constantFrom(...Array(6), "request", "reply") });
  fc.assert(
    fc.property(fc.array(act, { size: "large", maxLength: 40 }), fc.array(fate, { minLength: 7 }), (steps, fates) => {
      const world = new World({ ...podSpec(0), ...services });
      const { api, clock } = world;
      let calls = 0;
      world.fate = () => fates[calls++ % fates.length];
      for (const [name, ...args] of steps) acts[name](world, ...args);
      world.fate = () => ({});
      clock.advance(150_000);

      const { version } = api.get(CONFIGURATION, at("cam")).spec.brokerSpec.brokerPodSpec;
      const instances = api.all(INSTANCE).map(({ metadata, spec }) => ({ ...metadata, ...spec }));
      const pods = api
        .all(POD)
        .map(({ metadata, spec }) => [metadata.name, metadata.ownerReferences[0].uid, spec.version]);
      const wanted = instances.flatMap(({ name, uid, nodes }) =>
        nodes.map((node) => [`${node}-${name}-pod`, uid, version]),
      );
      expect(pods.sort()).toEqual(wanted.sort());
      const names = instances.flatMap(({ name }) => [`${name}-svc`, "cam-svc"]);
      expect(world.namesAfter(0, SERVICE)).toEqual([...new Set(names)].sort());
      expect(clock.pending).toBe(0);
    }),
    { seed: 6, numRuns: 150 },
  );
});

test("brokers stay while their Configuration is unknown, or has both a Pod and a Job spec", () => {
  const world = new World();
  world.setInstance("cam-1", ["a"]);
  expect(world.namesAfter(1000, POD)).toEqual(["a-cam-1-pod"]);
  world.api.mergePatch(CONFIGURATION, at("cam"), { spec: { brokerSpec: { brokerJobSpec: {} } } });
  expect([world.namesAfter(1000, POD), world.namesAfter(0, JOB)]).toEqual([["a-cam-1-pod"], []]);
  expect(world.api.all({ kind: "Event" })).toMatchObject([{ reason: "InvalidBrokerSpec" }]);
  world.api.delete(CONFIGURATION, at("cam"));
  expect(world.namesAfter(1000, POD)).toEqual(["a-cam-1-pod"]);
});

test("an Instance with no spec disturbs no other, and is deleted", () => {
  const world = new World({ configurationServiceSpec: {} });
  world.api.create(INSTANCE, { metadata: at("blank") });
  world.setInstance("cam-1", ["a"]);
  expect([world.namesAfter(1000, INSTANCE), world.namesAfter(0, SERVICE)]).toEqual([["cam-1"], ["cam-svc"]]);
});

describe("a node is lost", () => {
  test("only once it has been unready for the whole grace period", () => {
    const world = new World();
    world.setInstance("cam-1", ["a"]);
    for (let outage = 0; outage < 3; outage++) {
      world.setReady("a", true);
      world.clock.advance(1000);
      world.setReady("a", false);
      expect(world.namesAfter(GRACE_MS - 1000, INSTANCE)).toEqual(["cam-1"]);
    }
    expect([world.namesAfter(2000, INSTANCE), world.namesAfter(0, POD)]).toEqual([[], []]);
  });

  test("at once when it is deleted, but an agent that adds itself again gets a new grace period", () => {
    const world = new World();
    world.setInstance("cam-1", ["a", "b"]);
    world.clock.advance(1000);
    world.api.delete(NODE, { name: "a" });
    expect(world.namesAfter(1000, POD)).toEqual(["b-cam-1-pod"]);
    world.setInstance("cam-1", ["a", "b"]);
    expect(world.namesAfter(GRACE_MS - 1000, POD)).toEqual(["a-cam-1-pod", "b-cam-1-pod"]);
    expect(world.namesAfter(2000, POD)).toEqual(["b-cam-1-pod"]);
  });

  test("also where only its finalizer is left, and other finalizers stay", () => {
    const world = new World();
    const metadata = {
      finalizers: ["gone", "backup", "a"],
      managedFields: [{ manager: "gone-fin" }, { manager: "a-fin" }],
    };
    world.api.mergePatch(CONFIGURATION, at("cam"), { metadata });
    world.clock.advance(GRACE_MS + 1000);
    expect(world.api.get(CONFIGURATION, at("cam")).metadata.finalizers).toEqual(["backup", "a"]);
  });
});
