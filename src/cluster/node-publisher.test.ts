import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { recordLog } from "../testing/fixtures.ts";
import { NodePublisher, SPREAD_MS } from "./node-publisher.ts";
import { reportNode } from "./node-reports.ts";
import { conditionOf, labelsOf } from "./summary.ts";

const resource = (more = {}) => ({
  name: "a.b/c",
  api: "device-plugin",
  registered: true,
  optional: false,
  healthy: 1,
  total: 1,
  allocatable: true,
  problems: [],
  ...more,
});
const summaryOf = (...resources) => ({ version: 1, agentVersion: "1", offers: {}, problems: [], resources });

function published(clock = new FakeClock(), first = resource()) {
  const state = { clock, summary: summaryOf(first), node: { metadata: { name: "n" } }, writes: [] };
  const applyStatus = async (_, draft) => {
    state.writes.push(clock.now());
    state.node = { ...draft, metadata: { ...draft.metadata, resourceVersion: String(state.writes.length) } };
  };
  const options = { clock, problems: recordLog().problems, client: { applyStatus }, onTurn() {} };
  state.publisher = new NodePublisher({ ...options, node: () => state.node, summarise: async () => state.summary });
  state.publisher.changedEverywhere();
  return state;
}

test("nodes spread their writes, and write nothing more while nothing changes", () => {
  const clock = new FakeClock();
  const nodes = Array.from({ length: 200 }, () => published(clock));
  for (let round = 0; round < 3; round++) {
    clock.advance(2 * SPREAD_MS);
    for (const { publisher } of nodes) publisher.changedEverywhere();
  }
  expect(nodes.map(({ writes }) => writes.length)).toEqual(nodes.map(() => 1));
  expect(new Set(nodes.map(({ writes }) => Math.floor(writes[0] / 1000))).size).toBeGreaterThanOrEqual(5);
});

test("a registration that is back within seconds is not reported, and one that is not is", () => {
  const state = published();
  const set = (registered, forMs) => {
    state.summary = summaryOf(resource({ registered }));
    state.publisher.changed();
    state.clock.advance(forMs);
  };
  for (const [registered, forMs] of [
    [true, 10_000],
    [false, 2000],
    [true, 10_000],
  ])
    set(registered, forMs);
  expect(state.writes).toHaveLength(1);
  set(false, 10_000);
  expect(state.node.status.conditions).toMatchObject([{ status: "False", reason: "NotRegistered" }]);
});

test("a label that someone removes is put back", () => {
  const state = published();
  state.clock.advance(10_000);
  state.node = { ...state.node, metadata: { ...state.node.metadata, labels: {}, resourceVersion: "other" } };
  state.publisher.changed();
  state.clock.advance(2000);
  expect(state.node.metadata.labels).toEqual({ "a.b/c.present": "true" });
});

test("every label is one that kubelet's identity may set", () => {
  const names = [`a.b/${"x".repeat(63)}`, "sigs.k8s.io/c"];
  const labels = Object.keys(labelsOf(summaryOf(...names.map((name) => resource({ name })), resource({ healthy: 0 }))));
  expect(labels).toEqual([expect.stringMatching(/^a\.b\/[\w-]{55}\.present$/)]);
});

test("an optional resource needs no device", () => {
  expect([true, false].map((optional) => conditionOf(summaryOf(resource({ healthy: 0, optional }))).status)).toEqual([
    "True",
    "False",
  ]);
});

const unseen = { metadata: { name: "new", generation: 1, creationTimestamp: new Date().toISOString() } };
test.each([
  ["reporting", {}, {}],
  ["silent", { allocatable: { "a.b/c": "0" } }, {}],
  ["reporting", { allocatable: { "a.b/c": "0" } }, { now: Date.now() }],
  ["silent", { ready: "Unknown" }, {}],
  ["silent", {}, { offers: [unseen] }],
  ["reporting", {}, { offers: [unseen], now: Date.now() }],
  ["silent", { api: "dra" }, { slices: new Set() }],
  ["reporting", { api: "dra", allocatable: {} }, { slices: new Set(["n c.a.b"]) }],
])(
  "an agent is %s with %j and %j",
  (agent, { allocatable = { "a.b/c": "1" }, ready = "True", api = "device-plugin" }, view) => {
    const state = published(undefined, resource({ api }));
    state.clock.advance(10_000);
    const node = {
      ...state.node,
      status: { allocatable, conditions: [...state.node.status.conditions, { type: "Ready", status: ready }] },
    };
    expect(reportNode(node, { offers: [], now: Date.now() + 3_600_000, ...view }).agent).toBe(agent);
  },
);
