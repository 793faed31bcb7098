import { expect, test } from "bun:test";
import { FakeSysfs } from "../../testing/fake-sysfs.ts";
import { scratchDirectory } from "../../testing/fixtures.ts";
import { DeviceTree } from "./device-tree.ts";
import { findSelected } from "./selected.ts";
import { usbRule } from "./usb.ts";

test("a device that is still in the cache is not given the node of the one that has taken its name", async () => {
  const sysfs = new FakeSysfs(scratchDirectory());
  const tree = new DeviceTree(sysfs.roots);
  const serials = async () =>
    (await findSelected(tree, [usbRule({ vendor: "10c4", subsystem: "tty" })])).found.map(
      ({ attributes }) => attributes.serial,
    );
  const first = sysfs.stick("1-1", "ttyUSB0", "A");
  expect(await serials()).toEqual(["A"]);
  sysfs.remove(first);
  sysfs.stick("1-2", "ttyUSB0", "B");
  expect(await serials()).not.toContain("A");
});
