import { beforeEach, expect, test } from "bun:test";
import { basename } from "node:path";
import { systemClock } from "../../runtime/clock.ts";
import { FileWatcher } from "../../runtime/file-watcher.ts";
import { FakeSysfs } from "../../testing/fake-sysfs.ts";
import { afterTest, recordLog, scratchDirectory } from "../../testing/fixtures.ts";
import { openAkriSearch } from "./akri-search.ts";
import { HardwareSources } from "./hardware.ts";

let sysfs: FakeSysfs;
let hardware: HardwareSources;
let minor = 0;

/** A device with a node, and udev's record of it. */
function add(devpath, subsystem, { node = basename(devpath), record = [], ...more } = {}) {
  const number = `241:${minor++}`;
  sysfs.add(devpath, subsystem, { node, number, ...more });
  sysfs.record(`${subsystem === "block" ? "b" : "c"}${number}`, ...record);
  return devpath;
}

beforeEach(() => {
  sysfs = new FakeSysfs(scratchDirectory());
  const { log, problems } = recordLog();
  const files = new FileWatcher(systemClock, problems);
  hardware = new HardwareSources({ directories: sysfs.roots, clock: systemClock, log, files });

  add("/devices/virtual/mem/null", "mem");
  add("/devices/platform/serial8250/tty/ttyS0", "tty");
  const stick = sysfs.usb("1-1.4", { idVendor: "1d2a", idProduct: "70c1", manufacturer: "Acme Labs", serial: "A7K2" });
  const ids = (vendor, model) => [`E:ID_VENDOR_ID=${vendor}`, `E:ID_MODEL_ID=${model}`];
  add(`${sysfs.usbInterface(stick, 0, "cdc_acm")}/tty/ttyACM0`, "tty", { record: ids("1d2a", "70c1") });
  const other = sysfs.usb("1-2", { idVendor: "1d2a", idProduct: "0001", manufacturer: "Acme Labs " });
  add(`${sysfs.usbInterface(other, 0, "cp210x")}/tty/ttyUSB0`, "tty", { record: ids("1d2a", "0001") });
  const camera = sysfs.usbInterface(sysfs.usb("1-3", { idVendor: "2b4f", idProduct: "09a1" }), 0, "uvcvideo");
  for (const [name, capabilities] of Object.entries({ video0: ":capture:", video1: ":" })) {
    const record = [`E:ID_V4L_CAPABILITIES=${capabilities}`, "E:ID_SERIAL=Acme_Cam_0042"];
    add(`${camera}/video4linux/${name}`, "video4linux", { record });
  }
  const card = add(`${sysfs.pci("0000:00:02.0", "i915")}/drm/card0`, "drm", { node: "dri/card0" });
  sysfs.add(`${card}/card0-HDMI-A-1`, "drm", { attributes: { status: "connected" } });
  sysfs.pci("0000:00:05.0", "vfio-pci", {}, 7);
  add("/devices/virtual/hidraw/hidraw0", "hidraw", { record: ["G:uaccess"] });
  add("/devices/virtual/hidraw/hidraw1", "hidraw");
  for (const name of ["sda", "sda1"]) add(`/devices/virtual/block/${name}`, "block");
  add("/devices/virtual/block/sdb", "block", { record: ["E:ID_FS_UUID=1234"] });
});

async function run(...rules) {
  const search = openAkriSearch(hardware, rules, () => {});
  afterTest(() => search.close());
  const { matches, warnings } = await search.run();
  return { names: matches.map(({ devpath }) => basename(devpath)).sort(), warnings, matches };
}

// The third column is what the warning says, where udev would differ.
test.each([
  ['KERNEL=="null"', "null", ""],
  ['KERNEL=="video[0-9]*"', "video0 video1", ""],
  ['KERNEL=="video[0-9]*", ENV{ID_V4L_CAPABILITIES}==":capture:"', "video0", ""],
  ['SUBSYSTEM=="tty", ATTRS{idVendor}=="1d2a", ATTRS{idProduct}=="70c1"', "ttyACM0", ""],
  ['SUBSYSTEM=="tty",ATTRS{manufacturer}=="Acme Labs"', "ttyACM0", "misses /dev/ttyUSB0"],
  ['SUBSYSTEM=="usb", ATTR{idVendor}=="2b4f", ATTR{idProduct}=="09a1"', "1-3", ""],
  ['SUBSYSTEM=="usb", ATTRS{idVendor}=="2b4f|2b50"', "1-3", ""],
  ['SUBSYSTEM=="usb", ATTR{idVendor}=="2b4f|2b50"', "", "misses /dev/bus/usb/001/"],
  ['SUBSYSTEM=="drm", ATTR{status}=="connected"', "card0", ""],
  ['SUBSYSTEM=="pci", DRIVER=="vfio-pci"', "0000:00:05.0", ""],
  ['SUBSYSTEM=="tty", KERNELS=="1-1.4:1.0"', "ttyACM0", ""],
  ['ENV{ID_SERIAL}=="Acme_Cam_0042"', "video0 video1", ""],
  ['SUBSYSTEM=="hidraw", TAG=="uaccess"', "hidraw0", ""],
  ['KERNEL=="sd*", KERNEL!="sda.*"', "sdb", "misses"],
  ['KERNEL=="tty*", KERNEL!="ttyS*"', "ttyACM0 ttyS0 ttyUSB0", "selects /dev/ttyS0, which udev would not"],
  ['KERNEL=="ttyUSB*|ttyACM*"', "", "misses /dev/ttyACM0, /dev/ttyUSB0, which udev would select"],
  ['ENV{ID_VENDOR_ID}=="1d2a", ENV{ID_MODEL_ID}=="70c1"', "ttyACM0 ttyUSB0", "selects /dev/ttyUSB0"],
  ['SUBSYSTEM=="tty", ATTRS{serial}=="A7*"', "", "misses /dev/ttyACM0"],
  ['SUBSYSTEM=="block", ENV{ID_FS_UUID}!=""', "sda sda1 sdb", "selects /dev/sda, /dev/sda1"],
  ['KERNEL=="null", KERNEL=="sdb"', "null sdb", "selects /dev/null, /dev/sdb"],
  ['SUBSYSTEM=="mem", SUBSYSTEM=="hid*", SUBSYSTEM!="m*"', "hidraw0 hidraw1", "selects"],
  ['ATTR{idProduct}=="09a1", ATTR{idProduct}=="70c1", ATTR{idVendor}=="2b4f"', "1-3", "selects"],
  ['SUBSYSTEM=="tty", DRIVERS=="cdc_acm", ATTRS{idProduct}=="70c1"', "ttyACM0", "selects /dev/ttyACM0"],
  ['SUBSYSTEM=="tty", DRIVERS!="cdc.*"', "ttyS0 ttyUSB0", "misses /dev/ttyACM0"],
  ['KERNEL=="sd*", KERNEL!="sda|sda1"', "sda1 sdb", "selects /dev/sda1"],
  ['KERNEL=="sd*", KERNEL!="sda.**"', "sdb", "misses"],
  ['SUBSYSTEM=="hidraw", TAG!="uac.*"', "hidraw1", "misses /dev/hidraw0"],
  ['SUBSYSTEM=="tty" KERNEL=="ttyACM0"', "ttyACM0", 'a comma is missing before KERNEL=="ttyACM0"'],
  ['DEVPATH=="/sys/devices/virtual/mem/null"', "null", "Akri would ignore DEVPATH"],
  ['SUBSYSTEM=="tty", DEVPATH=="*/platform/*"', "ttyS0", "Akri would ignore DEVPATH"],
])("%s selects [%s]", async (rule, selected, warning) => {
  const { names, warnings } = await run(rule);
  expect(names.join(" ")).toBe(selected);
  if (warning) expect(warnings.join("\n")).toContain(warning);
  else expect(warnings).toEqual([]);
});

test.each([
  ['SUBSYSTEM=="tty", ATTRS{serial}=="?*"', 'ATTRS{serial}=="?*": cannot read it as a regular expression'],
  ['KERNEL=="sd[!a]"', 'Akri allows no "!"'],
  ['ATTRS{manufacturer}=="Acme, Inc."', 'Akri allows no ","'],
  ['ACTION=="add", SUBSYSTEM=="tty", SYMLINK+="zigbee"', 'drop ACTION=="add" and SYMLINK+="zigbee"'],
  ['SYMLINK=="zigbee"', "Akri's rules have no SYMLINK"],
  [`KERNELS=="${".{999}".repeat(2)}"`, "too large"],
])("%s is refused", async (rule, message) => {
  await expect(run('KERNEL=="null"', rule)).rejects.toThrow(message);
  await expect(run('KERNEL=="null"', rule)).rejects.toThrow("udevRules[1]: ");
});

test.each([
  ['TAGS=="x{990}"', 6, "more than 5000 counted repeats in all"],
  [`KERNEL=="${"x".repeat(2000)}"`, 17, "longer than 32768 characters in all"],
])("rules that are each allowed, but costly together, are refused (%#)", async (rule, times, message) => {
  await expect(run(...Array(times).fill(rule))).rejects.toThrow(message);
});

test("rules are ORed, and an empty one matches everything", async () => {
  expect((await run('KERNEL=="null"', 'KERNEL=="sdb"', 'SUBSYSTEM=="mem"')).names).toEqual(["null", "sdb"]);
  const { names, warnings } = await run("");
  expect(names).toEqual(expect.arrayContaining(["null", "sdb", "ttyS0", "0000:00:05.0"]));
  expect(warnings).toEqual(["udevRules[0]: it is empty, and so matches every device"]);
});

test("a rule on properties skips a device until udev has written its record", async () => {
  sysfs.add("/devices/virtual/block/sdc", "block", { node: "sdc" });
  expect((await run('SUBSYSTEM=="block", ENV{ID_FS_UUID}!="1234"')).names).toEqual(["sda", "sda1"]);
});

test("a pattern with catastrophic backtracking still finishes", async () => {
  add("/devices/virtual/misc/long", "misc", { attributes: { text: "a".repeat(2000) } });
  expect((await run(`KERNEL=="long", ATTRS{text}=="${".*a".repeat(20)}b"`)).names).toEqual([]);
  expect((await run(`KERNEL=="long", ATTRS{text}=="${".*a".repeat(20)}"`)).names).toEqual(["long"]);
});

test.each([`ATTRS{text}==".*a.{900}b"`, `ATTR{text}=="*${"?".repeat(900)}b"`])(
  "a large pattern is not run over a long value (%#)",
  async (rule) => {
    add("/devices/virtual/misc/long", "misc", { attributes: { text: "a".repeat(4000) } });
    await expect(run(rule)).rejects.toThrow("too large to be matched against a value of 4000 characters");
  },
);
