import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { AkriNode, configuration, discovered } from "../../testing/akri-node.ts";
import { eventually } from "../../testing/eventually.ts";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import { linkTarget } from "../../testing/link-target.ts";

const FOO = "cam-fbcb99";
const node = (path, more = {}) => ({ hostPath: path, containerPath: path, permissions: "rwm", ...more });
const names = (akri) => [...akri.resources.keys()].sort();

function serving(devices = [discovered("foo0")], spec = {}) {
  const akri = new AkriNode().find(devices);
  akri.update(configuration("cam", spec));
  return akri;
}

test("both resources give a device Akri's IDs, variables, mounts and device files", async () => {
  const mounts = [{ hostPath: "/srv", containerPath: "/data", readOnly: true }];
  const device = discovered("foo0", { properties: { A: "device", B: "device" }, mounts, nodes: [node("/dev/null")] });
  const akri = serving([device], { capacity: 2, brokerProperties: { B: "configuration" } });
  expect(akri.healthy(FOO)).toEqual([`${FOO}-0`, `${FOO}-1`]);
  expect(akri.healthy("cam")).toEqual(["cam-0"]);
  const env = { A: "device", A_FBCB99: "device", B: "configuration", B_FBCB99: "configuration" };
  const edits = { env, mounts, nodes: [node("/dev/null")], annotations: {}, cdiDevices: [] };
  expect(await akri.allocate(FOO, `${FOO}-1`)).toEqual(edits);
  expect(await akri.allocate("cam", "cam-0")).toEqual(edits);
});

test("an ignored key in discoveryDetails gets an Event, but is not listed as a problem", () => {
  const akri = serving().find({ devices: [], shared: false, warnings: ["discoveryDetails: a is ignored", "no route"] });
  expect(akri.events).toContain("DiscoveryWarning: discoveryDetails: a is ignored");
  expect(akri.problemMessages()).toEqual(["Configuration default/cam: no route"]);
});

test("the same devices in another order, or twice, change nothing", async () => {
  const devices = ["a", "b", "c", "d"].map((id) => discovered(id));
  const akri = serving(devices);
  const [changes, history] = [[...akri.changes], [...akri.server.history]];
  const orders = fc.shuffledSubarray([...devices, ...devices], { minLength: 7 });
  await fc.assert(
    fc.property(orders, (order) => {
      expect(akri.find(order)).toMatchObject({ changes, server: { history } });
    }),
    { seed: 1 },
  );
  expect(changes).toHaveLength(5);
});

test("an edited spec updates the resources without withdrawing any", async () => {
  const akri = serving();
  akri.update(configuration("cam", { capacity: 3, brokerProperties: { NEW: "1" } }));
  expect(akri.healthy(FOO)).toHaveLength(3);
  expect((await akri.allocate(FOO, `${FOO}-2`)).env.NEW).toBe("1");

  akri.findings = undefined;
  akri.update(configuration("cam", { discoveryHandler: { name: "test", discoveryDetails: "other" } }));
  akri.find([discovered("foo0"), discovered("foo1")]);
  expect(akri.resources.size).toBe(3);
  expect(akri.changes.filter((change) => change.startsWith("-"))).toEqual([]);
});

test.each([
  [{ discoveryHandler: { name: "test", discoveryDetails: "bad" } }, "the details are bad"],
  [{ discoveryHandler: undefined }, "discoveryHandler.name is missing"],
  [{ capacity: -1 }, "capacity must be from 0 to 10000, not -1"],
  [{ brokerProperties: { "A=B": "" } }, '"A=B" cannot be passed as a variable'],
  [{ discoveryHandler: { name: "test", discoveryProperties: [{ name: "x", valueFrom: {} }] } }, "x: valueFrom needs"],
])("an invalid edit is reported, and the last valid spec stays in use (%#)", (spec, cause) => {
  const akri = serving(undefined, { capacity: 2 });
  akri.update(configuration("cam", spec));
  expect(akri.events).toEqual([expect.stringMatching(/^InvalidConfiguration: .*the last good spec stays in use$/)]);
  expect(akri.problemMessages().join()).toContain(cause);
  expect(akri.healthy(FOO)).toHaveLength(2);
  akri.update(configuration("cam"));
  expect(akri.problemMessages()).toEqual([]);
});

test("devices past the limit on slots are withheld, and those already served stay", () => {
  const akri = serving([discovered("z")], { capacity: 10_000 });
  const [first] = names(akri).filter((name) => name !== "akri.sh/cam");
  akri.find(["a", "b", "z"].map((id) => discovered(id)));
  expect(names(akri)).toHaveLength(3);
  expect(names(akri)).toContain(first);
  expect(akri.problemMessages()).toEqual([expect.stringContaining("only 2 of 3 devices are served")]);
});

test("devices past the limit on devices are withheld, and those already served stay", async () => {
  const others = Array.from({ length: 1001 }, (_, index) => discovered(`d${index}`));
  const akri = serving().find([...others, discovered("foo0")]);
  await eventually(() => expect(akri.healthy("cam")).toHaveLength(1000));
  expect(akri.healthy(FOO)).toHaveLength(1);
  expect(akri.problemMessages()).toEqual([expect.stringContaining("only 1000 of 1002 devices are served")]);
});

test("a held device is not among those past a limit after a restart", async () => {
  const akri = serving(undefined, { capacity: 10_000 });
  await akri.allocate(FOO, `${FOO}-0`);
  const { stateDirectory } = akri.find(["a", "b", "foo0"].map((id) => discovered(id)));
  expect(names(new AkriNode({ stateDirectory, offline: true }))).toContain(`akri.sh/${FOO}`);
});

test("a flapping device keeps its Instance and is unhealthy until it settles, while its link follows it", async () => {
  const at = (path) => [discovered("foo0", { properties: { NODE: path }, nodes: [node(path, { link: "0" })] })];
  const akri = serving(at("/dev/null"));
  const link = (await akri.allocate(FOO, `${FOO}-0`)).nodes[0].hostPath;
  const flap = (times) => {
    for (let turn = 0; turn < times; turn++) {
      const path = turn % 2 ? "/dev/null" : "/dev/zero";
      akri.find([]).clock.advance(50);
      expect(existsSync(link)).toBe(false);
      akri.find(at(path)).clock.advance(50);
      expect(linkTarget(link)).toBe(path);
    }
  };
  flap(10);
  const [changes, history] = [[...akri.changes], [...akri.server.history]];
  flap(20);
  expect(akri).toMatchObject({ changes, server: { history } });
  expect([akri.healthy(FOO), akri.healthy("cam")]).toEqual([[], []]);
  expect(akri.events).toEqual([expect.stringContaining("keeps coming and going")]);
  await expect(akri.allocate(FOO, `${FOO}-0`)).rejects.toThrow("keeps coming and going");
  akri.clock.advance(5000);
  expect([akri.healthy(FOO), akri.problemMessages()]).toEqual([[`${FOO}-0`], []]);
});

test("a name too long for a resource is refused", () => {
  const akri = new AkriNode();
  expect(akri.update(configuration("x".repeat(56)))).toBeDefined();
  expect(akri.update(configuration("x".repeat(57)))).toBeUndefined();
  expect(akri.problemMessages().join()).toContain("limited to 56 characters");
});

test("a scan that fails removes nothing", () => {
  const akri = serving().find(new Error("no route"));
  expect(names(akri)).toEqual(["akri.sh/cam", `akri.sh/${FOO}`]);
  expect(akri.events.join()).toContain("no route");
  expect(names(akri.find([]))).toEqual([]);
  expect(akri.problemMessages()).toEqual([]);
});

test("/dev/mem is withheld until the node allows it", () => {
  const akri = serving([discovered("foo0", { nodes: [node("/dev/mem")] })]);
  expect(names(akri)).toEqual([]);
  expect(akri.events[0]).toBe(
    `DeviceWithheld: "foo0" is withheld: the node's akri.allowDevices does not list /dev/mem`,
  );
  akri.configure({ allowDevices: ["/dev/mem"] });
  expect(akri.healthy(FOO)).toHaveLength(1);
});

test("a Configuration is withdrawn when akri.namespaces stops listing its namespace", () => {
  const akri = serving();
  akri.configure({ namespaces: ["devices"] });
  expect(names(akri)).toEqual([]);
  expect(akri.update(configuration("cam"))).toBeUndefined();
  expect(akri.update(configuration("cam", {}, { namespace: "devices" }))).toBeDefined();
});

test("the older of two Configurations with one name is served, and the newer takes over when it is deleted", async () => {
  const older = configuration("cam", { brokerProperties: { OF: "b" } }, { namespace: "b", creationTimestamp: "2020" });
  const newer = configuration("cam", { brokerProperties: { OF: "a" } }, { namespace: "a", creationTimestamp: "2021" });
  for (const order of [
    [older, newer],
    [newer, older],
  ]) {
    const akri = new AkriNode().find([discovered("foo0")]);
    for (const one of order) akri.update(one);
    expect((await akri.allocate(FOO, `${FOO}-0`)).env.OF).toBe("b");
    expect(akri.problemMessages()).toContain(
      "Configuration a/cam: akri.sh/cam belongs to the older Configuration b/cam",
    );
    akri.delete(older);
    expect((await akri.allocate("cam", "cam-0")).env.OF).toBe("a");
    expect(akri.problemMessages()).toEqual([]);
  }
});

test("when two devices have one hash, the one already offered keeps the Instance name", async () => {
  const [first, second] = ["d2415", "d5204"];
  const akri = serving([discovered(second)]).find([discovered(first), discovered(second)]);
  expect(akri.resources.size).toBe(2);
  expect((await akri.allocate("cam", "cam-0")).env.ID).toBe(second);
  expect(akri.events.join()).toContain(`"${first}" is withheld: its Instance name`);
});

test("the host path that kubelet replays follows a replugged device", async () => {
  const plugged = (path) => [discovered("foo0", { nodes: [node(path, { link: "0" })] })];
  const akri = serving(plugged("/dev/bus/usb/001/007"));
  const [before] = (await akri.allocate(FOO, `${FOO}-0`)).nodes;
  akri.find([]);
  expect(() => linkTarget(before.hostPath)).toThrow();
  akri.find(plugged("/dev/bus/usb/001/009"));
  expect(linkTarget(before.hostPath)).toBe("/dev/bus/usb/001/009");
  expect((await akri.allocate(FOO, `${FOO}-0`)).nodes[0].containerPath).toBe("/dev/bus/usb/001/009");
});

describe("the cache on disk", () => {
  const fileOf = (akri) => join(akri.stateDirectory, "akri/default/cam/served.json");
  const restart = ({ stateDirectory }, more = {}) =>
    new AkriNode({ stateDirectory, offline: true, ...more }).find(undefined);

  test("serves the same IDs before any handler or API server has answered", async () => {
    const before = serving([discovered("foo0"), discovered("foo1")], { capacity: 2 });
    const { env } = await before.allocate("cam", "cam-1");
    const akri = restart(before);
    expect(names(akri)).toEqual(names(before));
    expect(akri.healthy("cam")).toEqual(["cam-0", "cam-1", "cam-2"]);
    expect((await akri.allocate("cam", "cam-1")).env).toEqual(env);
    expect(statSync(fileOf(akri)).mode & 0o777).toBe(0o600);
  });

  test("does not offer a kernel-numbered device file before a scan", () => {
    const devices = [discovered("foo0", { nodes: [node("/dev/ttyUSB0", { link: "0" })] })];
    const akri = restart(serving(devices));
    expect(names(akri)).toEqual([]);
    expect(akri.find(devices).healthy(FOO)).toHaveLength(1);
  });

  test("is ignored by another node, and deleted with its Configuration", () => {
    const akri = serving();
    expect(names(restart(akri, { node: "clone" }))).toEqual([]);
    akri.update(configuration("cam", { capacity: 2 }));
    expect(existsSync(fileOf(akri))).toBe(true);
    akri.update(configuration("cam", {}, { deletionTimestamp: "now" }));
    expect(existsSync(fileOf(akri))).toBe(false);
  });

  test("is written again after a failed write, and the devices stay on offer meanwhile", () => {
    const akri = new AkriNode().find([discovered("foo0")]);
    const obstacle = write(join(akri.stateDirectory, "akri"));
    akri.update(configuration("cam"));
    expect(akri.events).toEqual([expect.stringContaining("StateNotSaved: cannot write")]);
    expect(akri.healthy(FOO)).toHaveLength(1);
    rmSync(obstacle);
    expect(akri.find([discovered("foo0")]).problemMessages()).toEqual([]);
    expect(existsSync(fileOf(akri))).toBe(true);
  });

  test.each([
    ["{", "it is damaged"],
    ['{"version":2}', "is from a newer devplugd"],
    ['{"version":1}', "it is damaged"],
  ])("with the content %s is reported, and left until its Configuration is seen again", (text, cause) => {
    const before = serving();
    before.update(configuration("good"));
    write(fileOf(before), text);
    const akri = restart(before);
    expect(akri.problemMessages()).toEqual([expect.stringContaining(cause)]);
    expect(readFileSync(fileOf(akri), "utf8")).toBe(text);
    expect(names(akri)).toContain("akri.sh/good");
    akri.connect();
    akri.find([discovered("foo0")]).update(configuration("cam"));
    expect(names(restart(akri))).toContain("akri.sh/cam");
  });

  test("is read in format 1, reservations included", async () => {
    const stateDirectory = scratchDirectory();
    write(
      fileOf({ stateDirectory }),
      `{"version":1,"node":"node-a",
      "identity":{"namespace":"default","name":"cam","uid":"u1","creationTimestamp":"2026-01-02T03:04:05Z"},
      "recipe":{"handler":{"name":"test","details":"bus: 1","properties":{"mode":"fast"},"references":[]},
        "capacity":2,"brokerProperties":{"ROOM":"hall"}},
      "found":{"shared":false,"devices":[{"id":"foo0","properties":{"ID":"foo0"},
        "mounts":[{"hostPath":"/srv","containerPath":"/data","readOnly":true}],
        "nodes":[{"hostPath":"/dev/null","containerPath":"/dev/cam","permissions":"rw"}]}]},
      "claims":[{"instance":"${FOO}","slot":"${FOO}-0","deviceId":"cam-7"}]}`,
    );
    const akri = restart({ stateDirectory });
    expect([akri.healthy("cam"), akri.healthy(FOO)]).toEqual([["cam-0", "cam-7"], [`${FOO}-1`]]);
    expect(akri.requests).toMatchObject([{ details: "bus: 1", properties: new Map([["mode", Buffer.from("fast")]]) }]);
    expect(await akri.allocate("cam", "cam-7")).toMatchObject({
      env: { ID: "foo0", ROOM: "hall" },
      mounts: [{ hostPath: "/srv", containerPath: "/data", readOnly: true }],
      nodes: [{ hostPath: "/dev/null", containerPath: "/dev/cam", permissions: "rw" }],
    });
  });
});
