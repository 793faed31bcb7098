import { describe, expect, spyOn, test } from "bun:test";
import { parseConfig } from "../../config/config.ts";
import { FakeSysfs } from "../../testing/fake-sysfs.ts";
import { afterTest, scratchDirectory } from "../../testing/fixtures.ts";
import { HungPaths } from "../hung-paths.ts";
import { DeviceTree } from "./device-tree.ts";
import { explain } from "./explain.ts";
import { rulesOf } from "./hardware.ts";
import { findSelected } from "./selected.ts";
import { SysDevice } from "./sys-device.ts";

function machine() {
  const sysfs = new FakeSysfs(scratchDirectory());
  sysfs.stick("1-2.1", "ttyUSB0", "A7K2", "188:0");
  sysfs.serialPort(sysfs.usb("1-3", { idVendor: "0403", idProduct: "2838", manufacturer: "Acme  " }), "ttyUSB1", {
    number: "188:1",
    index: 1,
  });
  sysfs.add("/devices/virtual/tty/tty0", "tty", { node: "tty0", number: "4:0" });
  sysfs.record("c188:0", "E:ID_MODEL=Zigbee", "G:uaccess", "G:systemd", "S:serial/by-id/usb-zigbee", "S:zigbee");
  sysfs.record("c188:1", "E:ID_IGNORE=1");
  sysfs.record("c4:0");
  sysfs.record("+usb:1-3:1.1", "G:power");
  return sysfs;
}

const rulesFor = (source) =>
  rulesOf(parseConfig([{ file: "test", text: `resources:\n- name: a.com/b\n  ${source}` }]).resources[0]);
const udev = (rule) => `udev: ${JSON.stringify(rule)}`;

async function select(sysfs, source) {
  return (await findSelected(new DeviceTree(sysfs.roots), rulesFor(source))).found.map(({ name }) => name).join(" ");
}

test.each([
  ['KERNEL=="ttyUSB1|tty0"', "ttyUSB1 tty0"],
  ['KERNEL=="ttyUSB[!1]|nothing"', "ttyUSB0"],
  ['KERNEL=="tty*", KERNEL!="ttyUSB*"', "tty0"],
  ['SUBSYSTEM!="usb|pci", DEVPATH=="*/usb1/*/1-2.1/*"', "ttyUSB0"],
  ['DRIVER=="usb", ATTR{serial}=="A7*"', "bus/usb/001/004"],
  ['SUBSYSTEM=="tty", DRIVER==""', "ttyUSB0 ttyUSB1 tty0"],
  ['SUBSYSTEM=="tty", ATTRS{manufacturer}=="Acme"', "ttyUSB1"],
  ['SUBSYSTEM=="tty", ATTRS{manufacturer}=="Acme "', ""],
  ['SUBSYSTEM=="tty", ATTR{absent}!="x"', ""],
  ['SUBSYSTEM=="tty", ATTR{subsystem}=="tty", KERNELS=="1-3:1.1"', "ttyUSB1"],
  ['ENV{ID_MODEL}=="Zig*"', "ttyUSB0"],
  ['SUBSYSTEM=="tty", ENV{ID_MODEL}!=""', "ttyUSB0"],
  ['SUBSYSTEM=="tty", ENV{ID_IGNORE}!="1"', "ttyUSB0 tty0"],
  ['ENV{MAJOR}=="188", ENV{DEVNAME}=="/dev/ttyUSB1"', "ttyUSB1"],
  ['ENV{DEVLINKS}=="*/dev/zigbee*"', "ttyUSB0"],
  ['TAG=="uacc*"', "ttyUSB0"],
  ['SUBSYSTEM=="tty", TAG!="uaccess"', "ttyUSB1 tty0"],
  ['SUBSYSTEM=="tty", TAGS=="power"', "ttyUSB1"],
  ['SYMLINK=="serial/by-id/*"', "ttyUSB0"],
  ['SUBSYSTEM=="tty", SUBSYSTEMS=="usb", DRIVERS=="cp210x"', "ttyUSB0 ttyUSB1"],
  // The hub has that vendor and the stick that product, but no one device has both.
  ['SUBSYSTEM=="tty", ATTRS{idVendor}=="1d6b", ATTRS{idProduct}=="ea60"', ""],
  ['SUBSYSTEM=="tty", DRIVERS=="cp210x", ATTRS{idVendor}=="10c4"', ""],
  // Interfaces and ports on the way match too, but have no node.
  ['ATTRS{idVendor}=="10c4"', "bus/usb/001/004 ttyUSB0"],
])("udev: %s", async (rule, expected) => {
  expect(await select(machine(), udev(rule))).toBe(expected);
});

test.each([
  ["{ vendor: 10c4, product: ea60 }", "bus/usb/001/004"],
  ["{ vendor: 0x10C4, subsystem: tty }", "ttyUSB0"],
  ["{ vendor: 0403, product: 2838, subsystem: tty }", "ttyUSB1"],
  ["{ vendor: 403, subsystem: tty, interface: 1 }", "ttyUSB1"],
  ["{ vendor: 403, subsystem: tty, interface: 0 }", ""],
  ["{ serial: A7K2, subsystem: tty }", "ttyUSB0"],
  ["{ serial: A7*, subsystem: tty }", ""],
  ["{ port: 1-2.1, subsystem: tty }", "ttyUSB0"],
  ["{ port: '0000:00:14.0-3', subsystem: tty }", "ttyUSB1"],
  ["{ vendor: 1d6b, subsystem: tty }", ""],
  [
    "[{ vendor: 10c4, subsystem: tty }, { product: ea60, subsystem: tty }, { vendor: 0403, subsystem: tty }]",
    "ttyUSB0 ttyUSB1",
  ],
])("usb: %s", async (selector, expected) => {
  expect(await select(machine(), `usb: ${selector}`)).toBe(expected);
});

test("IDs that YAML would take for a float or an octal number are hexadecimal", () => {
  expect(rulesFor("usb: { vendor: 1e10, product: 0010 }")[0].parts.text).toBe("usb: { vendor: 1e10, product: 0010 }");
});

test.each([
  ["usb: { vendor: '10c4:ea60' }", "test:3:18: resources[0].usb[0].vendor: must be up to 4 hexadecimal digits"],
  ["usb: { subsystem: tty }", "needs a vendor, product, serial or port"],
  ["usb: { vendorId: 10c4 }", 'did you mean "vendor"?'],
  ['udev: KERNAL=="a"', "test:3:9: resources[0].udev[0]: KERNAL"],
])("%s is refused", (source, message) => {
  expect(() => rulesFor(source)).toThrow(message);
});

test("a rule that matches only devices without a node says so", async () => {
  const { warnings } = await findSelected(new DeviceTree(machine().roots), rulesFor(udev('DRIVER=="cp210x"')));
  expect(warnings).toEqual(["the rules match 2 devices, but none has a device file: 1-2.1:1.0, 1-3:1.1"]);
});

test("a missing sysfs is an error, not an empty machine", async () => {
  await expect(select({ roots: { sys: scratchDirectory() } }, udev('KERNEL=="*"'))).rejects.toThrow(
    "there is no sysfs",
  );
});

describe("the nearest device to a rule that matches nothing", () => {
  test.each([
    ["usb: { vendor: 10c4, product: ea61, subsystem: tty }", '/dev/ttyUSB0, which fails product: ea61 (it has "ea60")'],
    [
      udev('SUBSYSTEM=="tty", ATTRS{idVendor}=="10C4", ATTRS{idProduct}=="ea60"'),
      '/dev/ttyUSB0, which fails ATTRS{idVendor}=="10C4" (it has "10c4")',
    ],
    [udev('SUBSYSTEM=="ttys", KERNEL=="ttyUSB1"'), '/dev/ttyUSB1, which fails SUBSYSTEM=="ttys" (it has "tty")'],
    [udev('KERNEL=="tty0", ATTR{index}=="0"'), '/dev/tty0, which fails ATTR{index}=="0" (it has none)'],
  ])("%s", async (source, expected) => {
    expect(await explain(new DeviceTree(machine().roots), rulesFor(source)[0])).toEndWith(expected);
  });
});

test("rules share one reading of sysfs, and after a hot-plug only the new device is read", async () => {
  const sysfs = machine();
  const tree = new DeviceTree(sysfs.roots);
  const [first] = rulesFor(udev('ATTR{idVendor}=="10c4"'));
  const [second] = rulesFor(udev('ATTR{idVendor}=="0403"'));
  const hung = new HungPaths();
  const before = await tree.devices(() => true, hung);
  await Promise.all([first.select(tree, hung), second.select(tree, hung)]);
  expect((await tree.devices(() => true, hung)).every((device, index) => device === before[index])).toBe(true);

  const reads = spyOn(SysDevice.prototype, "attribute");
  afterTest(() => reads.mockRestore());
  sysfs.usb("1-4", { idVendor: "10c4" });
  tree.invalidate(() => false);
  expect(await first.select(tree, hung)).toHaveLength(2);
  expect(reads.mock.contexts.map(({ name }) => name)).toEqual(["1-4"]);
});
