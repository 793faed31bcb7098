import { describe, expect, spyOn, test } from "bun:test";
import * as fc from "fast-check";
import { INSTANCE } from "../akri/objects.ts";
import { healthySlotIds } from "../model/resource.ts";
import { createSlots } from "../model/slots.ts";
import { AkriNode, configuration, discovered } from "../testing/akri-node.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { device, recordLog } from "../testing/fixtures.ts";
import { Faces } from "./faces.ts";

const APIS = ["device-plugin", "dra"];

/** A face that takes a moment to withdraw, and whose pods the test starts and ends. */
function fakeFace(clock) {
  const [offers, leaving, held] = [new Map(), new Set(), new Map()];
  const offer = (resource) => offers.set(resource.name, resource);
  return {
    held,
    offers,
    ids: (name) => (offers.has(name) ? healthySlotIds(offers.get(name)) : []),
    offer,
    offerToHolders: offer,
    withdraw(name) {
      if (!offers.delete(name)) return;
      leaving.add(name);
      clock.after(50, () => leaving.delete(name));
    },
    isServing: (name) => offers.has(name) || leaving.has(name),
    heldDevices: () => new Map([...held].flatMap(([name, ids]) => ids.map((id) => [id, name]))),
    heldIds: (name) => new Set(held.get(name)),
  };
}

function setUp() {
  const clock = new FakeClock();
  const { problems } = recordLog();
  const [plugins, dra] = APIS.map(() => fakeFace(clock));
  const faces = new Faces({ clock, problems, plugins, loadDra: () => dra, hasPreparedClaims: () => false });
  const set = (name, api, hardware = ["/usb1/a", "/usb1/b"]) => {
    const devices = hardware.map((path) => device(path.split("/").at(-1), { hardware: [path] }));
    faces.set(name, { name, api, devices, slots: createSlots(devices, 1) });
    clock.advance(0);
  };
  return { clock, faces, plugins, dra, set, problems };
}

test("a switch waits for the pods that hold the resource, and meanwhile offers only what they hold", () => {
  const { clock, plugins, dra, set, problems } = setUp();
  set("r", "device-plugin");
  plugins.held.set("r", ["a"]);
  set("r", "dra");
  clock.advance(10_000);
  expect([plugins.ids("r"), dra.ids("r")]).toEqual([["a"], []]);
  expect(problems.list()).toMatchObject([{ message: "it moves to DRA once the pods that hold a have gone" }]);
  plugins.held.clear();
  clock.advance(10_000);
  expect([plugins.ids("r"), dra.ids("r"), problems.list()]).toEqual([[], ["a", "b"], []]);
});

test("hardware that both APIs select stays with DRA while a claim holds it, and no longer", () => {
  const { faces, plugins, dra, set } = setUp();
  set("claims", "dra", ["/usb1/a", "/usb1/b", "/usb1/c"]);
  dra.held.set("claims", ["a"]);
  set("plugin", "device-plugin", ["/usb1/a/ttyA", "/usb1/b"]);
  expect([dra.ids("claims"), plugins.ids("plugin")]).toEqual([["a", "c"], ["b"]]);
  dra.held.clear();
  faces.refresh("claims");
  expect([dra.ids("claims"), plugins.ids("plugin")]).toEqual([["c"], ["ttyA", "b"]]);
});

test.each([APIS, APIS.toReversed()])("a device held through %s is kept from a new name under %s", (from, to) => {
  const { clock, faces, plugins, dra, set } = setUp();
  const [old, next] = from === "dra" ? [dra, plugins] : [plugins, dra];
  set("old", from);
  old.held.set("old", ["a"]);
  faces.set("old", undefined);
  set("new", to);
  clock.advance(10_000);
  expect(next.ids("new")).toEqual(["b"]);
  old.held.clear();
  clock.advance(10_000);
  expect(next.ids("new")).toEqual(["a", "b"]);
});

test("kubelet's books are read once for a change, however many DRA resources there are", () => {
  const { faces, plugins, set } = setUp();
  for (const name of ["one", "two", "three"]) set(name, "dra", [`/${name}`]);
  const reads = spyOn(plugins, "heldDevices");
  faces.refresh("one");
  expect(reads).toHaveBeenCalledTimes(1);
});

describe("hardware that an Akri Configuration finds", () => {
  function setUpWithAkri() {
    const [world, akri] = [setUp(), new AkriNode()];
    akri.find([discovered("/usb1/a", { properties: { UDEV_DEVPATH: "/usb1/a" } })]).update(configuration("cam"));
    for (const [name, resource] of akri.resources) world.faces.set(name, resource);
    return world;
  }

  test("is reported while a native resource has it too, and is no overlap with its own Instance", () => {
    const { clock, faces, set, problems } = setUpWithAkri();
    const overlaps = () => {
      clock.advance(1000);
      return problems.list().map(({ resource, message }) => `${resource} ${message.split(",")[0]}`);
    };
    expect(overlaps()).toEqual([]);
    set("native", "device-plugin");
    expect(overlaps()).toEqual(["akri.sh/cam shares a with native", "native shares a with akri.sh/cam"]);
    faces.set("native", undefined);
    expect(overlaps()).toEqual([]);
  });

  test("is not offered through DRA too", () => {
    const { dra, set } = setUpWithAkri();
    set("claims", "dra");
    expect(dra.ids("claims")).toEqual(["b"]);
  });

  test("is not what the pool falls back on while a claim holds it", async () => {
    const { faces, plugins, dra, set } = setUp();
    set("claims", "dra", ["/usb1/b"]);
    dra.held.set("claims", ["b"]);
    const akri = new AkriNode();
    const found = ["/usb1/a", "/usb1/b"].map((path) => discovered(path, { properties: { UDEV_DEVPATH: path } }));
    akri.find(found, true).update(configuration("cam"));
    for (const [name, resource] of akri.resources) faces.set(name, resource);

    const pool = plugins.offers.get("akri.sh/cam");
    const healthy = pool.devices.filter(({ unhealthyReason }) => !unhealthyReason);
    const first = healthy[0].attributes.instance;
    // Another node is quicker to that device.
    const taken = { metadata: { namespace: "default", name: first }, spec: { deviceUsage: { [`${first}-0`]: "b" } } };
    akri.pauseWatches().server.apply(INSTANCE, taken, "b");
    expect(healthy).toHaveLength(1);
    await expect(pool.allocate(healthy)).rejects.toThrow("all are taken");
  });

  test("is not looked for behind a handler's endless devpath", () => {
    const { clock, faces, problems } = setUp();
    const akri = new AkriNode();
    akri.find([discovered("a", { properties: { UDEV_DEVPATH: "/a".repeat(50_000) } })]).update(configuration("cam"));
    for (const [name, resource] of akri.resources) faces.set(name, resource);
    clock.advance(1000);
    expect(problems.list()).toEqual([]);
  });
});

test("a switch from DRA waits while its holders are unknown", () => {
  const { clock, plugins, dra, set, problems } = setUp();
  set("r", "dra");
  dra.doubtOver = () => "the record was damaged";
  set("r", "device-plugin");
  clock.advance(10_000);
  expect([plugins.ids("r"), problems.list()[0].message]).toEqual([
    [],
    expect.stringContaining("the record was damaged"),
  ]);
});

test("however edits and pods come and go, a resource is never on both APIs, and ends up on the one asked for", () => {
  const step = fc.tuple(fc.constantFrom(...APIS, "start", "end"), fc.constantFrom(0, 30, 250, 1500));
  const property = fc.property(fc.array(step, { maxLength: 15 }), (steps) => {
    const { clock, plugins, dra, set } = setUp();
    const inUse = (face) => face.ids("r").length > 0 || face.heldIds("r").size > 0;
    const check = () => expect(inUse(plugins) && inUse(dra)).toBe(false);
    let asked = "dra";
    for (const [action, pauseMs] of [[asked, 0], ...steps, ["end", 5000]]) {
      if (APIS.includes(action)) asked = action;
      if (action === asked) set("r", asked);
      for (const face of [plugins, dra]) {
        if (action === "end") face.held.clear();
        if (action === "start" && face.ids("r").includes("a")) face.held.set("r", ["a"]);
      }
      check();
      clock.advance(pauseMs, check);
    }
    expect((asked === "dra" ? dra : plugins).ids("r")).toEqual(["a", "b"]);
  });
  return fc.assert(property, { seed: 1, numRuns: 500 });
});
