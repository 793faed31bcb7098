import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { device, recordLog } from "../testing/fixtures.ts";
import { DeviceChanges } from "./device-changes.ts";
import { PodHealer } from "./pod-healer.ts";
import { resourcesInRejection } from "./rejected-pods.ts";

const NAME = "a.b/c";
const GONE = { unhealthyReason: "it is gone" };

function withHolder() {
  const { log, problems } = recordLog();
  const clock = new FakeClock();
  const scanner = { servedSpec: { evictAfterSeconds: 60 } };
  const allocation = { resource: NAME, replicaId: "d", deviceId: "d", namespace: "n", pod: "p", podUid: "u" };
  const tracker = { all: () => [allocation], refresh: async () => {}, readErrorFor() {} };
  const world = {
    clock,
    problems,
    scanner,
    tracker,
    devices: [device("d")],
    pod: { metadata: { namespace: "n", name: "p", uid: "u" } },
    seen: [],
  };
  world.node = {
    ...{ problems, tracker },
    state: { get: () => ({ source: "paths", wanted: { devices: world.devices, slots: new Map() } }) },
    inventory: { scannerOf: () => scanner },
    holders: () => ({ grantOf: () => world.grant }),
  };
  const client = { get: async () => world.pod, evict: async () => world.seen.push("evict") };
  const events = { record: (_kind, _pod, { reason }) => world.seen.push(reason), warn() {} };
  const healer = new PodHealer({ node: world.node, client, events, clock, log });
  world.set = (state, forSeconds) => {
    world.devices = [device("d", state)];
    healer.changed();
    clock.advance(forSeconds * 1000);
  };
  return world;
}

test("only a loss that lasts evicts", () => {
  const { set, seen } = withHolder();
  for (const [state, seconds] of [
    [GONE, 59],
    [{}, 1],
    [GONE, 59],
  ])
    set(state, seconds);
  expect(seen).toEqual(["DeviceLost", "DeviceRestored", "DeviceLost"]);
  set(GONE, 2);
  expect(seen.slice(3)).toEqual(["evict"]);
});

test.each([
  ["the scan is in doubt", ({ scanner }) => Object.assign(scanner, { doubt: "/dev/d does not answer" })],
  ["kubelet does not answer", ({ tracker }) => Object.assign(tracker, { podListError: "no answer" })],
  ["the checkpoint is damaged", ({ tracker }) => Object.assign(tracker, { readErrorFor: () => "damaged" })],
  ["the name is another pod's", ({ pod }) => Object.assign(pod.metadata, { uid: "other" })],
  ["no limit is set", ({ scanner }) => Object.assign(scanner, { servedSpec: {} })],
])("nothing is evicted while %s", (_, prepare) => {
  const world = withHolder();
  prepare(world);
  world.set(GONE, 600);
  expect(world.seen).toEqual(["DeviceLost"]);
});

test("what counts is the hardware that the container has, and not the health of its ID", () => {
  const world = withHolder();
  const node = { replicaId: "d", hostPath: "/dev/d", location: {} };
  world.grant = { nodes: [node], awaited: [] };
  world.set(GONE, 600);
  expect(world.seen).toEqual([]);
  world.grant = { nodes: [], awaited: [node] };
  world.set({}, 600);
  expect(world.seen).toEqual(["DeviceLost", "evict"]);
});

test("the Node hears of a device that goes and returns, but not of one that is busy or that an edit drops", () => {
  const world = withHolder();
  const changes = new DeviceChanges(world.node);
  const after = (...devices) => {
    world.devices = devices;
    return changes.of(NAME).map(({ reason }) => reason);
  };
  expect([after(device("d")), after(), after(device("d")), after(device("d", { ...GONE, busy: true }))]).toEqual([
    [],
    ["DeviceLost"],
    ["DeviceRestored"],
    [],
  ]);
  world.scanner.servedSpec = {};
  expect(after()).toEqual([]);
});

test.each([
  ["OutOfa.b/c", "Pod was rejected: Node didn't have enough resource", [NAME]],
  [
    "UnexpectedAdmissionError",
    "Allocate failed due to no healthy devices present; cannot allocate unhealthy devices a.b/c, which is unexpected",
    [NAME],
  ],
  ["UnexpectedAdmissionError", "requested number of devices unavailable for a.b/c. Requested: 1", [NAME]],
  ["Evicted", "a.b/c", []],
])("kubelet's %s: %s", (reason, message, names) => {
  expect(resourcesInRejection({ status: { reason, message } })).toEqual(names);
});
