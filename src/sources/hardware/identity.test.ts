import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { eventually } from "../../testing/eventually.ts";
import { write } from "../../testing/fixtures.ts";
import { linkTarget } from "../../testing/link-target.ts";
import { TestNode } from "../../testing/node.ts";

const NAME = "example.com/stick";
const STICKS = { name: NAME, usb: { vendor: "10c4", subsystem: "tty" } };
const BY_SERIAL = "usb-A7K2-if00-ttyUSB";
const atPort = (port) => `usb-0000:00:14.0-${port}-if00-ttyUSB`;
const IDENTITY_FILE = "state/resources/example.com/stick/hardware.json";

async function serve(plugIn, resource = STICKS) {
  const served = await TestNode.serving((node) => {
    plugIn(node.sysfs, node);
    return [typeof resource === "function" ? resource(node) : resource];
  });
  const { node, kubelet } = served;
  /** The nodes that a container started now would get for an ID. */
  const nodesOf = async (id) =>
    (await kubelet.allocate(NAME, [id])).devices.map(({ hostPath }) => basename(linkTarget(hostPath)));
  return { ...served, sysfs: node.sysfs, nodesOf, holds: (...ids) => node.holds(NAME, ids) };
}

test("after a replug that renames the node, the ID and the whole Allocate reply are the same", async () => {
  const plugged = {};
  const { kubelet, sysfs, holds } = await serve((sysfs) =>
    Object.assign(plugged, { stick: sysfs.stick("1-1", "ttyUSB0", "A7K2") }),
  );
  const { ids, reply } = await kubelet.admit("holder", NAME);
  const [{ hostPath, containerPath }] = reply.devices;
  expect([ids, containerPath]).toEqual([[BY_SERIAL], "/dev/ttyUSB0"]);

  sysfs.remove(plugged.stick);
  await holds();
  expect(existsSync(hostPath)).toBe(false);
  sysfs.stick("1-2", "ttyUSB0", "OTHER");
  sysfs.stick("1-3", "ttyUSB1", "A7K2");
  await holds(BY_SERIAL, "usb-OTHER-if00-ttyUSB");
  expect(await kubelet.allocate(NAME, ids)).toEqual(reply);
  expect(linkTarget(hostPath)).toEndWith("/ttyUSB1");
  expect(kubelet.registrations).toHaveLength(1);
});

test("a stick with no serial is identified by its port, whatever number its bus is given at the next boot", async () => {
  const { node, kubelet, agent, sysfs, holds } = await serve((sysfs) => sysfs.stick("1-2.4", "ttyUSB0"));
  const reply = await kubelet.allocate(NAME, [atPort("2.4")]);
  await agent.stop();
  sysfs.remove("/devices/pci0000:00/0000:00:14.0");
  sysfs.stick("3-2.4", "ttyUSB5");
  await node.restartKubelet();
  await node.startAgent([STICKS]);
  await holds(atPort("2.4"));
  expect(await kubelet.allocate(NAME, [atPort("2.4")])).toEqual(reply);
  expect(linkTarget(reply.devices[0].hostPath)).toEndWith("/ttyUSB5");
});

describe("two sticks with one serial never swap", () => {
  test("when both are there from the start", async () => {
    const sticks = [];
    const { sysfs, holds } = await serve((sysfs) =>
      sticks.push(sysfs.stick("1-1", "ttyUSB0", "A7K2"), sysfs.stick("1-2", "ttyUSB1", "A7K2")),
    );
    await holds(atPort(1), atPort(2));
    sysfs.remove(sticks[0]);
    await holds(atPort(2));
  });

  test("when the second comes later, the first then goes, and the agent restarts", async () => {
    const sticks = [];
    const { node, agent, sysfs, holds, nodesOf } = await serve((sysfs) =>
      sticks.push(sysfs.stick("1-2", "ttyUSB0", "A7K2")),
    );
    sysfs.stick("1-1", "ttyUSB1", "A7K2");
    await holds(BY_SERIAL, atPort(1));
    expect(await nodesOf(BY_SERIAL)).toEqual(["ttyUSB0"]);

    sysfs.remove(sticks[0]);
    await agent.stop();
    await node.restartKubelet();
    await node.startAgent([STICKS]);
    await holds(atPort(1));
    sysfs.stick("1-2", "ttyUSB2", "A7K2");
    await holds(BY_SERIAL, atPort(1));
    expect(await nodesOf(BY_SERIAL)).toEqual(["ttyUSB2"]);
  });
});

test("a multi-port adapter is several devices, in the adapter's order and not the kernel's", async () => {
  const { holds, nodesOf } = await serve((sysfs) => {
    const usb = sysfs.usb("1-1", { idVendor: "10c4", serial: "QUAD" });
    sysfs.serialPort(usb, "ttyUSB3", { index: 0, port: 0 });
    sysfs.serialPort(usb, "ttyUSB0", { index: 0, port: 1 });
    sysfs.serialPort(usb, "ttyUSB1", { index: 1 });
  });
  await holds("usb-QUAD-if00-ttyUSB", "usb-QUAD-if00-ttyUSB.1", "usb-QUAD-if01-ttyUSB");
  expect(await nodesOf("usb-QUAD-if00-ttyUSB.1")).toEqual(["ttyUSB0"]);
});

test.each([
  ["serial", BY_SERIAL],
  ["port", atPort(1)],
  ["path", "ttyUSB0"],
])("ids: %s", async (ids, expected) => {
  const { kubelet } = await serve((sysfs) => sysfs.stick("1-1", "ttyUSB0", "A7K2"), { ...STICKS, ids });
  expect(kubelet.healthy(NAME)).toEqual([expected]);
});

test("a path to physical hardware gets the same ID, and two paths to it are one device", async () => {
  // The fake node is a link to /dev/null, so sysfs has to know it by that number.
  const plugIn = (sysfs, node) => sysfs.stick("1-1", "ttyUSB0", "A7K2", "1:3") && node.plug("tty-alias");
  const { kubelet } = await serve(plugIn, (node) => ({ name: NAME, paths: node.path("dev/tty*") }));
  expect(kubelet.healthy(NAME)).toEqual([BY_SERIAL]);
});

test("disks are identified by their own serial, and partitions by their number", async () => {
  const plugIn = (sysfs) => {
    const host = sysfs.add(`${sysfs.pci("0000:00:17.0", "mpt3sas")}/host4`, "scsi");
    for (const [target, name, attributes] of [
      [0, "sdb", { wwid: "naa.5000c" }],
      [2, "sda", {}],
    ]) {
      const disk = sysfs.add(
        `${sysfs.add(`${host}/target4:0:${target}/4:0:${target}:0`, "scsi")}/block/${name}`,
        "block",
        { node: name, attributes },
      );
      sysfs.add(`${disk}/${name}1`, "block", { node: `${name}1`, attributes: { partition: "1" } });
    }
  };
  const { holds } = await serve(plugIn, { name: NAME, udev: 'SUBSYSTEM=="block"' });
  const byPort = "pci-0000:00:17.0-sd.0.0:2:0";
  await holds("disk-naa.5000c", "disk-naa.5000c-part1", byPort, `${byPort}-part1`);
});

test("a hostile serial stays text in IDs, file names and variables", async () => {
  const serial = "../../../etc/x\n$(id)\u001b";
  const { node, kubelet } = await serve((sysfs) => sysfs.stick("1-1", "ttyUSB0", serial), {
    ...STICKS,
    envFromAttributes: { SERIAL: "serial" },
  });
  const { ids, reply } = await kubelet.admit("holder", NAME);
  expect(ids[0]).toMatch(/^[\w./:-]{1,55}$/);
  expect(reply.devices[0].hostPath).toBe(node.path("state/resources", NAME, "links", encodeURIComponent(ids[0])));
  expect(reply.envs).toEqual({ SERIAL: "../../../etc/x\\u000a$(id)\\u001b" });
});

describe("hot-plug", () => {
  test("waits for udev's record before matching a rule that needs it", async () => {
    const resource = { name: NAME, udev: 'SUBSYSTEM=="tty", ENV{ID_IGNORE}!="1"' };
    const { kubelet, sysfs, holds } = await serve((sysfs) => sysfs.record("c1:1"), resource);
    const everListed = new Set();
    void kubelet.until(() => kubelet.healthy(NAME).some((id) => !everListed.add(id)));
    sysfs.stick("1-1", "ttyUSB0", "IGNORED", "188:0");
    sysfs.stick("1-2", "ttyUSB1", "A7K2", "188:1");
    sysfs.record("c188:1", "E:ID_MODEL=x");
    await holds(BY_SERIAL);
    sysfs.record("c188:0", "E:ID_IGNORE=1");
    sysfs.record("c188:1", "E:ID_IGNORE=1");
    await holds();
    expect([...everListed]).toEqual([BY_SERIAL]);
  });

  test("sees one stick exchanged for another under the same names, within one burst", async () => {
    const sticks = [];
    const { sysfs, holds } = await serve((sysfs) => sticks.push(sysfs.stick("1-1", "ttyUSB0", "A7K2")));
    sysfs.remove(sticks[0]);
    sysfs.stick("1-1", "ttyUSB0", "OTHER");
    await holds("usb-OTHER-if00-ttyUSB");
  });

  test("coalesces a burst of events into one change", async () => {
    const { agent, sysfs, kubelet } = await serve((sysfs) => sysfs.usb("1-9", { idVendor: "0403" }));
    for (let port = 1; port <= 8; port++) sysfs.stick(`1-${port}`, `ttyUSB${port}`);
    await kubelet.until(() => kubelet.healthy(NAME).length === 8);
    expect(agent.lines.filter((line) => line.includes(": found"))).toHaveLength(1);
  });
});

describe("hardware.json", () => {
  const plugIn = (content) => (sysfs, node) =>
    write(node.path(IDENTITY_FILE), content) && sysfs.stick("1-1", "ttyUSB7", "A7K2");

  test("opens in format 1", async () => {
    const serials = [{ serial: "usb-A7K2", port: "usb-0000:00:14.0-2", shared: true }];
    const containerPaths = [{ id: atPort(1), path: "/dev/ttyUSB1" }];
    const { kubelet } = await serve(plugIn(JSON.stringify({ version: 1, serials, containerPaths })));
    expect((await kubelet.allocate(NAME, [atPort(1)])).devices[0].containerPath).toBe("/dev/ttyUSB1");
  });

  test("is reported and kept if damaged", async () => {
    const { node, agent, holds } = await serve(plugIn('{"version": 1, "ser'));
    await holds(BY_SERIAL);
    await agent.logs("was damaged and is kept");
    expect(readFileSync(node.path(`${IDENTITY_FILE}.damaged`), "utf8")).toBe('{"version": 1, "ser');
  });

  test("is left alone if a newer release wrote it", async () => {
    const { node, agent } = await serve(plugIn('{"version": 2}'));
    await agent.logs("from a newer devplugd");
    expect(readFileSync(node.path(IDENTITY_FILE), "utf8")).toBe('{"version": 2}');
  });
});

test("a device whose link cannot be made is unhealthy, with the cause", async () => {
  const links = "state/resources/example.com/stick/links";
  const { node, kubelet, agent } = await serve(
    (sysfs, node) => write(node.path(links)) && sysfs.stick("1-1", "ttyUSB0", "A7K2"),
  );
  expect(kubelet.lists.get(NAME)).toMatchObject([{ health: "Unhealthy" }]);
  await agent.logs("cannot keep its link");
  rmSync(node.path(links));
  node.plug("nudge");
  await node.holds(NAME, [BY_SERIAL]);
});

test("hardware that two resources select is reported, also as a whole and a part", async () => {
  const { agent } = await TestNode.serving(({ sysfs }) => {
    sysfs.stick("1-1", "ttyUSB0", "A7K2");
    return [
      STICKS,
      { name: "example.com/raw", usb: { vendor: "10c4" } },
      { name: "example.com/other", paths: "/dev/zero" },
    ];
  });
  await eventually(() =>
    expect(
      agent.problems
        .list()
        .map(({ resource, message }) => `${resource} ${message.split(",")[0]}`)
        .sort(),
    ).toEqual([`example.com/raw shares ttyUSB0 with ${NAME}`, `${NAME} shares ttyUSB0 with example.com/raw`]),
  );
});
