import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { replicaId } from "../model/names.ts";
import { write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";

const NAME = "devic.es/thing";
const sha1 = (text) => new Bun.CryptoHasher("sha1").update(text).digest("hex");

/** Paths in the groups and in the results are relative to the test's own /dev. */
async function serve(names, generic, prepare = () => {}) {
  const { node, kubelet, agent } = await TestNode.serving((node) => {
    for (const name of names) node.plug(name);
    prepare(node);
    const placed = ({ paths = [], ...group }) => ({
      ...group,
      paths: paths.map((entry) => ({ ...entry, path: `${node.path("dev")}/${entry.path}` })),
    });
    return [{ name: NAME, generic: generic.map(placed) }];
  });
  const relative = (path) => path.replace(`${node.path("dev")}/`, "");
  const sets = () =>
    Promise.all(
      kubelet.healthy(NAME).map(async (id) => {
        const { devices } = await kubelet.allocate(NAME, [id]);
        return devices.map(({ hostPath }) => relative(hostPath)).join("+");
      }),
    );
  return {
    node,
    kubelet,
    agent,
    sets,
    idOf: (copy, ...paths) => sha1(copy + paths.map((p) => node.path("dev", p)).join("")),
  };
}

test.each([
  [0, "/dev/fuse", "a68db766f638034740111848aafee2d2dcd6b642"],
  [1, "/dev/fuse", "e599ef874758d327fa12ad6d44bcd43b1af19dfb"],
  [10, "/dev/fuse", "f7e8f333e072c3f7168aa29d521ea71277d1e45b"],
  [0, "/dev/ttyUSB0", "244c4eb967dd5fcfdc3d774106a9b1a20992aa12"],
  [0, "/dev/snd/controlC0/dev/snd/pcmC0D0c", "8e312365c4c43caed695c0e3bad2b52cb3dd6fa4"],
  [0, "/dev/bus/usb/001/012", "2936d57b001979091ed2b3fe5bf36da4e998040a"],
])("copy %d of %s has the vendor's ID", (copy, paths, id) => {
  expect(replicaId(paths, copy, "sha1")).toBe(id);
});

test.each([
  ["sorts bytewise", [{ path: "a*" }], ["a10", "a2", "a3"]],
  ["stops at the shorter list", [{ path: "a*" }, { path: "b" }], ["a10+b"]],
  ["reuses a match up to its limit", [{ path: "a*" }, { path: "b", limit: 2 }], ["a10+b", "a2+b"]],
  ["stops at the longer list", [{ path: "b", limit: 10 }, { path: "a*" }], ["b+a10", "b+a2", "b+a3"]],
  ["needs every required path", [{ path: "a*" }, { path: "none" }], []],
  ["leaves out an optional path", [{ path: "b" }, { path: "none", optional: true }], ["b"]],
  ["is capped by an optional path", [{ path: "a*" }, { path: "b", optional: true }], ["a10+b"]],
  ["gives nothing for optional paths alone", [{ path: "none", optional: true }], []],
  ["cleans the path", [{ path: "./x/../b" }], ["b"]],
  ["matches dot files", [{ path: "*h" }], [".h"]],
  ["takes ^ as not", [{ path: "a[^2]" }], ["a3"]],
  ["takes ! as itself", [{ path: "a[!2]" }], ["a2"]],
  ["has no braces", [{ path: "a{2,3}" }], []],
])("pairing %s", async (_, paths, expected) => {
  const { sets } = await serve(["a2", "a3", "a10", "b", ".h"], [{ paths }]);
  expect(await sets()).toEqual(expected);
});

test("a reply joins nodes and mounts in the order asked for, keeping duplicates", async () => {
  const paths = [
    { path: "tty*", mountPath: "/dev/serial/", permissions: "r" },
    { path: "data", type: "Mount", mountPath: "/data", readOnly: true },
    { path: "b", type: "None" },
  ];
  const { node, kubelet, idOf } = await serve(["ttyA", "b"], [{ count: 2, paths }], (node) =>
    write(node.path("dev/data/x")),
  );
  const ids = [0, 1].map((copy) => idOf(copy, "ttyA", "data", "b"));
  expect(kubelet.healthy(NAME)).toEqual(ids);
  const device = { hostPath: node.path("dev/ttyA"), containerPath: "/dev/serial/ttyA", permissions: "r" };
  const mount = { hostPath: node.path("dev/data"), containerPath: "/data", readOnly: true };
  expect(await kubelet.allocate(NAME, ids)).toMatchObject({ devices: [device, device], mounts: [mount, mount] });
});

test("groups with the same paths collapse, and a held device that vanishes is removed", async () => {
  const paths = [{ path: "a*" }];
  const { node, kubelet, idOf } = await serve(["a1"], [{ paths, count: 2 }, { paths }]);
  await kubelet.admit("holder", NAME);
  node.plug("a2");
  await node.holds(
    NAME,
    ["a1", "a2"].flatMap((name) => [idOf(0, name), idOf(1, name)]),
  );
  rmSync(node.path("dev/a1"));
  await node.holds(NAME, [idOf(0, "a2"), idOf(1, "a2")]);
  await kubelet.until(() => kubelet.lists.get(NAME).length === 2);
});

test("all USB matches of a group are one device, which follows hot-plug", async () => {
  const plug = ({ sysfs }, port, devnum, serial) =>
    sysfs.usb(port, { idVendor: "1a86", idProduct: "7523", busnum: "1", devnum, serial });
  const usb = (serial) => ({
    usb: [
      { vendor: "1a86", product: "7523", serial },
      { vendor: "0", product: "0" },
    ],
  });
  const { node, kubelet } = await serve([], [usb(), usb("B")], (node) => plug(node, "1-1", "12", "A"));
  const [first, second] = ["/dev/bus/usb/001/012", "/dev/bus/usb/001/007"];
  await node.holds(NAME, ["2936d57b001979091ed2b3fe5bf36da4e998040a"]);
  expect((await kubelet.allocate(NAME, kubelet.healthy(NAME))).devices).toMatchObject([
    { containerPath: first, permissions: "rw" },
  ]);
  const plugged = plug(node, "1-2", "7", "B");
  await node.holds(NAME, [sha1(`0${second}${first}`), sha1(`0${second}`)]);
  node.sysfs.remove(plugged);
  await node.holds(NAME, [sha1(`0${first}`)]);
});

test("a link that leads nowhere is offered, as by the vendor, with a warning", async () => {
  const { agent, sets } = await serve([], [{ paths: [{ path: "a" }] }], (node) => node.plug("a", "/no/where"));
  expect(await sets()).toEqual(["a"]);
  await agent.logs("the link leads nowhere");
});

test("a start before kubelet does not wait for a held device that is there", async () => {
  const { kubelet, agent } = await serve(["a"], [{ paths: [{ path: "a" }] }]);
  await kubelet.admit("holder", NAME);
  expect(await agent.missingDevices()).toEqual([]);
});

test("a node that another resource selects too is reported", async () => {
  const { agent } = await TestNode.serving((node) => [
    { name: NAME, generic: { paths: { path: node.plug("a") } } },
    { name: "a.com/other", paths: node.path("dev/a") },
  ]);
  await agent.logs(`${NAME}: shares 1:3 with a.com/other`);
});
