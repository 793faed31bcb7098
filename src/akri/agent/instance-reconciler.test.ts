import { expect, test } from "bun:test";
import { configuration } from "../../testing/akri-node.ts";
import { FakeClock } from "../../testing/fake-clock.ts";
import { recordLog } from "../../testing/fixtures.ts";
import { commonSpec } from "./api.ts";
import { InstanceReconciler } from "./instance-reconciler.ts";

const owner = configuration("cam");
const plan = (capacity, shared = true) => ({ name: "cam-1", hash: "1", shared, capacity, properties: {} });
const wanted = (...given) => ({ owner, desired: plan(...given), allocator: { record: async () => {} } });

function instance(capacity, nodes, metadata = {}) {
  const ownerReferences = [{ uid: owner.metadata.uid, controller: true }];
  return {
    metadata: { name: "cam-1", uid: "u", finalizers: nodes, ownerReferences, ...metadata },
    spec: { ...commonSpec("cam", plan(capacity)), nodes },
  };
}

/** The reconciler of node `a`. Each step sets the actual and the desired state, and returns the writes that follow. */
function reconciler() {
  const [clock, { problems, lines }, state, writes] = [new FakeClock(), recordLog(), {}, []];
  const api = {
    join: async (_owner, _name, { capacity }) => writes.push(`join ${capacity}`) && instance(capacity, ["a"]),
    leave: async () => writes.push("leave"),
    setFinalizer: async (_kind, _object, present) => present || writes.push("release"),
  };
  const { queue } = new InstanceReconciler({
    node: "a",
    api,
    clock,
    problems,
    actual: () => state.actual,
    desiredState: () => state.desiredState,
  });
  const step = (actual, desiredState, waitMs = 0) => {
    Object.assign(state, { actual, desiredState });
    queue.add("default/cam-1");
    clock.advance(waitMs);
    return writes.splice(0);
  };
  return { step, lines };
}

test("nothing is written if the Instance is up to date, or its desired state is unknown", () => {
  const { step } = reconciler();
  expect(step(instance(1, ["a"]), wanted(1))).toEqual([]);
  expect(step(instance(1, ["a"]), "unknown")).toEqual([]);
  expect(step(instance(1, ["b"]), "unwanted")).toEqual([]);
  expect(step(instance(1, ["a"]), "unwanted")).toEqual(["leave"]);
});

test("nodes that disagree write their spec once, but an Instance's only node always corrects it", () => {
  const { step } = reconciler();
  expect(step(instance(2, ["a", "b"]), wanted(1))).toEqual(["join 1"]);
  expect(step(instance(2, ["a", "b"]), wanted(1))).toEqual([]);
  expect(step(instance(2, ["a"]), wanted(1))).toEqual(["join 1"]);
});

test("a node that wrote an outdated spec corrects it, even if it saw the edit before its own write", () => {
  const { step } = reconciler();
  expect(step(instance(2, ["b"]), wanted(1))).toEqual(["join 1"]);
  expect(step(instance(2, ["a", "b"]), wanted(2))).toEqual([]);
  expect(step(instance(1, ["a", "b"]), wanted(2))).toEqual(["join 2"]);
});

test("a node that is removed from an Instance a second time waits before it rejoins", () => {
  const { step } = reconciler();
  step(instance(1, ["a", "b"]), wanted(1));
  expect(step(instance(1, ["b"]), wanted(1))).toEqual(["join 1"]);
  expect(step(instance(1, ["b"]), wanted(1))).toEqual([]);
  expect(step(instance(1, ["b"]), wanted(1), 15_000)).toEqual(["join 1"]);
});

test("an Instance that an earlier Configuration of that name owns is deleted, and then recreated", () => {
  const { step } = reconciler();
  const ownerReferences = [{ uid: "earlier", controller: true }];
  expect(step(instance(1, ["a"], { ownerReferences }), wanted(1))).toEqual(["leave"]);
  expect(step(instance(1, ["a"], { ownerReferences, deletionTimestamp: "now" }), wanted(1))).toEqual(["release"]);
  expect(step(undefined, wanted(1))).toEqual(["join 1"]);
});

test("another node's unshared Instance of the same name is left alone", () => {
  const { step, lines } = reconciler();
  expect(step(instance(1, ["b"]), wanted(1, false))).toEqual([]);
  expect(lines.join()).toContain("a device on b has the same Instance name");
});
