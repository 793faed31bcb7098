import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { eventually } from "../../testing/eventually.ts";
import { write } from "../../testing/fixtures.ts";
import { TestNode } from "../../testing/node.ts";

const idOf = (serial) => `usb-${serial}-if00-ttyUSB`;
const resourceFor = (serial) => ({ name: `example.com/${serial}`, usb: { serial, subsystem: "tty" } });
const fileOf = (node, serial) => node.path(`state/resources/example.com/${serial}/hardware.json`);

async function pathOf(node, serial) {
  await node.holds(`example.com/${serial}`, [idOf(serial)]);
  return (await node.kubelet.allocate(`example.com/${serial}`, [idOf(serial)])).devices[0].containerPath;
}

test("a stick that comes under the name that another has kept gets the next free one", async () => {
  const { node } = await TestNode.serving(() => ["A", "B"].map(resourceFor));
  const first = node.sysfs.stick("1-1", "ttyUSB0", "A");
  expect(await pathOf(node, "A")).toBe("/dev/ttyUSB0");
  node.sysfs.remove(first);
  node.sysfs.stick("1-2", "ttyUSB0", "B");
  node.sysfs.stick("1-1", "ttyUSB1", "A");
  expect([await pathOf(node, "A"), await pathOf(node, "B")]).toEqual(["/dev/ttyUSB0", "/dev/ttyUSB1"]);
});

test("files that hold a clash are mended", async () => {
  const { node } = await TestNode.serving((node) =>
    ["B", "A"].map((serial, index) => {
      node.sysfs.stick(`1-${index + 1}`, `ttyUSB${index}`, serial);
      write(
        fileOf(node, serial),
        JSON.stringify({ version: 1, serials: [], containerPaths: [{ id: idOf(serial), path: "/dev/ttyUSB0" }] }),
      );
      return resourceFor(serial);
    }),
  );
  expect([await pathOf(node, "A"), await pathOf(node, "B")]).toEqual(["/dev/ttyUSB0", "/dev/ttyUSB1"]);
  await eventually(() => expect(readFileSync(fileOf(node, "B"), "utf8")).toContain("/dev/ttyUSB1"));
});
