import { describe, expect, spyOn, test } from "bun:test";
import { mkdirSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { INSTANCE } from "../akri/objects.ts";
import { AllocationTracker } from "../allocations/tracker.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { APIS } from "../model/backend.ts";
import { healthySlotIds } from "../model/resource.ts";
import { createSlots } from "../model/slots.ts";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { Lazy } from "../runtime/lazy.ts";
import { AkriNode, configuration, discovered } from "../testing/akri-node.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { device, recordLog, scratchDirectory, write } from "../testing/fixtures.ts";
import { useInstantFiles } from "../testing/instant-files.ts";
import { ApiSwitch } from "./api-switch.ts";
import { HardwareIndex, overlap } from "./hardware-index.ts";
import { NodeState } from "./node-state.ts";

/** A backend that takes a moment to withdraw. */
function fakeBackend(clock) {
  const [offers, leaving] = [new Map(), new Set()];
  return {
    offers,
    ids: (name) => (offers.has(name) ? healthySlotIds(offers.get(name)) : []),
    offer: (resource) => offers.set(resource.name, resource),
    withdraw(name) {
      if (!offers.delete(name)) return;
      leaving.add(name);
      clock.after(50, () => leaving.delete(name));
    },
    isServing: (name) => offers.has(name) || leaving.has(name),
  };
}

/** The real tracker, NodeState and ApiSwitch on a fake clock. Holders are written to the real files. */
function setUp(root = scratchDirectory()) {
  useInstantFiles();
  const clock = new FakeClock();
  const { problems } = recordLog();
  const kubelet = new KubeletDirectories({ rootDir: root, devicePluginsDir: root });
  const watch = { track: (read) => read(noticeNothing), close() {} };
  const podResources = { list: async () => [], podNames: () => new Map() };
  const tracker = new AllocationTracker({
    ...{ clock, problems, kubelet, podResources, files: { watch: () => watch }, directories: { state: root } },
    ...{ promptCheckpointWrite() {}, lockedByOtherAgent: async () => {} },
  });
  const readFiles = () => {
    tracker.readFiles();
    clock.advance(0);
  };
  readFiles();
  const [plugins, dra] = APIS.map(() => fakeBackend(clock));
  const state = new NodeState(tracker, { clock, problems });
  new ApiSwitch({ clock, problems, state, tracker, plugins, dra: new Lazy(() => dra) });

  const offer = (name, wanted) => state.set(name, { source: "test", registerEmpty: true, wanted });
  const set = (name, api, hardware = ["/usb1/a", "/usb1/b"], { replicas = 1, attributes = {} } = {}) => {
    const devices = hardware.map((path) => device(path.split("/").at(-1), { hardware: [path], attributes }));
    offer(name, { name, api, devices, slots: createSlots(devices, replicas) });
    clock.advance(0);
  };
  const claimsPath = (name) => join(root, "resources", name, "claims.json");
  /** Sets the one holder of an API; without an ID there is none. */
  const hold = (api, name, id) => {
    if (api === "dra") {
      const claims = id ? [{ uid: "uid", namespace: "ns", name: "claim", devices: [{ request: "r", id }] }] : [];
      write(claimsPath(name), JSON.stringify({ version: 1, claims }));
    } else {
      const entry = { PodUID: "uid", ContainerName: "main", ResourceName: name, DeviceIDs: { 0: [id] } };
      write(kubelet.checkpoint, JSON.stringify({ Data: { PodDeviceEntries: id ? [entry] : [] } }));
      mkdirSync(join(kubelet.pods, "uid"), { recursive: true });
    }
    readFiles();
  };
  const backendOf = (api) => (api === "dra" ? dra : plugins);
  const messages = () => problems.list().map(({ message }) => message);
  return {
    root,
    clock,
    state,
    tracker,
    readFiles,
    watch,
    podResources,
    plugins,
    dra,
    backendOf,
    offer,
    set,
    hold,
    claimsPath,
    problems,
    messages,
  };
}

describe("a switch of API", () => {
  test("waits for the pods that hold the resource, and meanwhile offers only what they hold", () => {
    const { clock, plugins, dra, set, hold, messages } = setUp();
    set("x/r", "device-plugin");
    hold("device-plugin", "x/r", "a");
    set("x/r", "dra");
    clock.advance(10_000);
    expect([plugins.ids("x/r"), dra.ids("x/r")]).toEqual([["a"], []]);
    expect(messages()).toEqual(["it moves to DRA once the pods that use a have gone"]);
    hold("device-plugin", "x/r");
    clock.advance(10_000);
    expect([plugins.ids("x/r"), dra.ids("x/r"), messages(), clock.pending]).toEqual([[], ["a", "b"], [], 0]);
  });

  test("serves the known holders at a start, while kubelet does not answer", () => {
    const { plugins, podResources, set, hold } = setUp();
    podResources.list = () => new Promise(() => {});
    hold("device-plugin", "x/r", "a");
    set("x/r", "dra");
    expect(plugins.ids("x/r")).toEqual(["a"]);
  });

  test("from DRA waits while the record of claims is damaged", () => {
    const { clock, readFiles, plugins, set, claimsPath, messages } = setUp();
    set("x/r", "dra");
    write(claimsPath("x/r"), "{");
    readFiles();
    set("x/r", "device-plugin");
    clock.advance(10_000);
    expect([plugins.ids("x/r"), messages()]).toEqual([[], [expect.stringContaining("it is damaged")]]);
    rmSync(claimsPath("x/r"));
    clock.advance(10_000);
    expect(plugins.ids("x/r")).toEqual(["a", "b"]);
  });

  test("never has a resource on both APIs, and ends on the one asked for, however edits and pods come and go", () => {
    const step = fc.tuple(fc.constantFrom(...APIS, "start", "end"), fc.constantFrom(0, 30, 250, 1500));
    const property = fc.property(fc.array(step, { maxLength: 15 }), (steps) => {
      const { clock, backendOf, set, hold } = setUp();
      const held = new Set();
      const inUse = (api) => backendOf(api).ids("x/r").length > 0 || held.has(api);
      const check = () => expect(APIS.every(inUse)).toBe(false);
      let asked = "dra";
      for (const [action, pauseMs] of [[asked, 0], ...steps, ["end", 5000]]) {
        if (APIS.includes(action)) asked = action;
        if (action === asked) set("x/r", asked);
        for (const api of APIS) {
          if (action === "end" && held.delete(api)) hold(api, "x/r");
          if (action === "start" && backendOf(api).ids("x/r").includes("a") && held.add(api)) hold(api, "x/r", "a");
        }
        check();
        clock.advance(pauseMs, check);
      }
      expect(backendOf(asked).ids("x/r")).toEqual(["a", "b"]);
    });
    return fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

test("hardware that both APIs select stays with DRA while a claim holds it, and no longer", () => {
  const { plugins, dra, set, hold } = setUp();
  set("x/claims", "dra", ["/usb1/a", "/usb1/b", "/usb1/c"]);
  hold("dra", "x/claims", "a");
  set("x/plugin", "device-plugin", ["/usb1/a/ttyA", "/usb1/b"]);
  expect([dra.ids("x/claims"), plugins.ids("x/plugin")]).toEqual([["a", "c"], ["b"]]);
  hold("dra", "x/claims");
  expect([dra.ids("x/claims"), plugins.ids("x/plugin")]).toEqual([["c"], ["ttyA", "b"]]);
});

describe("a held device whose resource is renamed", () => {
  const pairs = APIS.flatMap((from) => APIS.map((to) => [from, to]));

  test.each(pairs)(
    "from %s to %s is withheld under any ID, also after a restart, until its holder ends",
    (from, to) => {
      const before = setUp();
      before.set("x/old", from);
      before.hold(from, "x/old", "a");
      before.state.set("x/old", undefined);
      for (const { clock, backendOf, set } of [before, setUp(before.root)]) {
        set("x/new", to, ["/usb1/a/tty", "/usb1/b"]);
        clock.advance(10_000);
        expect(backendOf(to).ids("x/new")).toEqual(["b"]);
      }
      before.hold(from, "x/old");
      before.clock.advance(10_000);
      expect([before.backendOf(to).ids("x/new"), before.clock.pending]).toEqual([["tty", "b"], 0]);
      expect(readdirSync(join(before.root, "resources"), { recursive: true })).not.toContain("x/old/held.json");
    },
  );

  test.each(APIS)("within %s stays offered if it has replicas, and shows an overlap", (api) => {
    const { clock, state, backendOf, set, hold, problems } = setUp();
    set("x/old", api);
    hold(api, "x/old", "a");
    state.set("x/old", undefined);
    set("x/new", api, ["/usb1/a"], { replicas: 2 });
    clock.advance(1000);
    expect(backendOf(api).ids("x/new")).toEqual(["a", "a::1"]);
    expect(problems.list()).toMatchObject([
      { topic: "overlap", resource: "x/new", message: expect.stringContaining("uses it as x/old") },
    ]);
    hold(api, "x/old");
    clock.advance(1000);
    expect(problems.list()).toEqual([]);
  });

  test("is matched by its ID if an earlier release left no record, unless the ID names no hardware", () => {
    const { plugins, set, hold } = setUp();
    set("x/new", "device-plugin", ["/usb1/a", "/cpu/1"]);
    hold("device-plugin", "x/old", "a");
    expect(plugins.ids("x/new")).toEqual(["1"]);
    hold("device-plugin", "other.com/plugin", "1");
    expect(plugins.ids("x/new")).toEqual(["a", "1"]);
  });

  test("does not bar another device that has taken its port", () => {
    const { state, plugins, set, hold } = setUp();
    set("x/old", "device-plugin", ["/usb1/a"], { attributes: { serial: "A" } });
    hold("device-plugin", "x/old", "a");
    state.set("x/old", undefined);
    const offeredAs = (serial) =>
      set("x/new", "device-plugin", ["/usb1/a"], { attributes: { serial } }) ?? plugins.ids("x/new");
    expect([offeredAs("A"), offeredAs("B")]).toEqual([[], ["a"]]);
  });
});

test("claims from before their record was damaged still count after a restart, and later ones end as usual", () => {
  const before = setUp();
  before.set("x/r", "dra");
  before.hold("dra", "x/r", "a");
  write(`${before.claimsPath("x/r")}.damaged`);
  const later = { uid: "later", namespace: "ns", name: "later", devices: [{ request: "r", id: "b" }] };
  write(before.claimsPath("x/r"), JSON.stringify({ version: 1, claims: [later] }));
  before.readFiles();
  const { tracker, readFiles } = setUp(before.root);
  const held = () => tracker.of("x/r").map(({ replicaId }) => replicaId);
  expect(held()).toEqual(["b", "a"]);
  rmSync(before.claimsPath("x/r"));
  readFiles();
  expect(held()).toEqual(["a"]);
});

test("two resources of one API that both select a held device go on offering it", () => {
  const { clock, plugins, set, hold, messages } = setUp();
  for (const name of ["x/one", "x/two"]) set(name, "device-plugin", ["/usb1/a"]);
  hold("device-plugin", "x/one", "a");
  clock.advance(1000);
  expect([plugins.ids("x/two"), messages().length]).toEqual([["a"], 2]);
});

test("a change looks only at the resources that share its hardware, and reads no file", () => {
  const { offer, set, hold, watch, podResources } = setUp();
  set("x/claims", "dra", ["/usb1/0", "/usb1/a"]);
  hold("dra", "x/claims", "a");
  const [reads, lists] = [spyOn(watch, "track"), spyOn(podResources, "list")];
  const looks = new Map();
  for (let number = 0; number < 1000; number++) {
    const [name, devices] = [`x/${number}`, [device("d", { hardware: [`/usb1/${number}`] })]];
    looks.clear();
    offer(name, {
      name,
      slots: createSlots(devices, 1),
      get devices() {
        looks.set(name, true);
        return devices;
      },
    });
    expect([...looks.keys()]).toEqual([name]);
  }
  expect([reads.mock.calls, lists.mock.calls]).toEqual([[], []]);
});

test("the index finds exactly the resources with an overlapping key, after any changes", () => {
  const key = fc
    .array(fc.constantFrom("/a", "/b", "/ab"), { minLength: 1, maxLength: 3 })
    .map((parts) => parts.join(""));
  const change = fc.tuple(fc.constantFrom("one", "two", "three"), fc.array(key, { maxLength: 3 }));
  const property = fc.property(fc.array(change), key, (changes, wanted) => {
    const index = new HardwareIndex();
    for (const [name, keys] of changes) index.set(name, new Set(keys));
    const expected = [...new Map(changes)].filter(([, keys]) => overlap(keys, [wanted])).map(([name]) => name);
    expect(index.resourcesWith([wanted])).toEqual(new Set(expected));
  });
  return fc.assert(property, { seed: 1, numRuns: 500 });
});

describe("hardware that an Akri Configuration finds", () => {
  function setUpWithAkri() {
    const [world, akri] = [setUp(), new AkriNode()];
    akri.find([discovered("/usb1/a", { properties: { UDEV_DEVPATH: "/usb1/a" } })]).update(configuration("cam"));
    for (const [name, resource] of akri.resources) world.offer(name, resource);
    return world;
  }

  test("is reported while a native resource has it too, and is no overlap with its own Instance", () => {
    const { clock, state, set, problems } = setUpWithAkri();
    const overlaps = () => {
      clock.advance(1000);
      return problems
        .list()
        .map(({ resource, message }) => `${resource} ${message.split(",")[0]}`)
        .sort();
    };
    expect(overlaps()).toEqual([]);
    set("native", "device-plugin");
    expect(overlaps()).toEqual(["akri.sh/cam shares a with native", "native shares a with akri.sh/cam"]);
    state.set("native", undefined);
    expect(overlaps()).toEqual([]);
  });

  test("is not offered through DRA too", () => {
    const { dra, set } = setUpWithAkri();
    set("x/claims", "dra");
    expect(dra.ids("x/claims")).toEqual(["b"]);
  });

  test("is not what the pool falls back on while a claim holds it", async () => {
    const { offer, plugins, set, hold } = setUp();
    set("x/claims", "dra", ["/usb1/b"]);
    hold("dra", "x/claims", "b");
    const akri = new AkriNode();
    const found = ["/usb1/a", "/usb1/b"].map((path) => discovered(path, { properties: { UDEV_DEVPATH: path } }));
    akri.find(found, true).update(configuration("cam"));
    for (const [name, resource] of akri.resources) offer(name, resource);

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
    const { clock, offer, problems } = setUp();
    const akri = new AkriNode();
    akri.find([discovered("a", { properties: { UDEV_DEVPATH: "/a".repeat(50_000) } })]).update(configuration("cam"));
    for (const [name, resource] of akri.resources) offer(name, resource);
    clock.advance(1000);
    expect(problems.list()).toEqual([]);
  });
});
