import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { installedUnits, installFiles, removeFiles } from "./files.ts";
import { adaptToSystemd, systemdVersion } from "./old-systemd.ts";
import { findVendorUnit, removeTakeover, takeOver } from "./takeover.ts";

const VENDOR = "isolcpu_plugin.service";

function image(prefix = "/opt") {
  const layout = { root: scratchDirectory(), prefix };
  const units = join(layout.root, "etc/systemd/system");
  write(join(units, VENDOR), "[Service]\nExecStart=/usr/bin/isolcpu_plugin\n");
  installFiles(layout, undefined);
  takeOver(layout, findVendorUnit(layout.root, "isolcpu_plugin", undefined));
  /** The text of each drop-in for an old systemd, by unit. */
  const dropIns = () =>
    Object.fromEntries(
      readdirSync(units, { recursive: true })
        .filter((path) => path.endsWith("old-systemd.conf"))
        .map((path) => [path.split(".")[0], readFileSync(join(units, path), "utf8")]),
    );
  return { layout, units, dropIns, adapt: (version) => adaptToSystemd(layout, installedUnits(layout), version) };
}

test.each([
  [219, ["devplugd", "devplugd-akri-controller", "isolcpu_plugin"]],
  [245, ["devplugd", "devplugd-akri-controller", "isolcpu_plugin"]],
  [246, ["devplugd-akri-controller"]],
  [247, []],
])("after an upgrade from 219, systemd %d leaves drop-ins on %j", (version, units) => {
  const { adapt, dropIns } = image();
  adapt(219);
  adapt(version);
  expect(Object.keys(dropIns()).sort()).toEqual(units);
  expect([adapt(version), adapt(undefined)]).toEqual([[], []]);
});

test("the drop-ins name the installed executable, leave a vendor's filter alone, and go with the install", () => {
  const { layout, adapt, dropIns } = image();
  adapt(239);
  expect(dropIns().devplugd).toMatch(/^ExecStartPost=\/opt\/bin\/devplugd wait-ready$[\s\S]*^SystemCallFilter=$/m);
  expect(dropIns().isolcpu_plugin).not.toContain("SystemCallFilter");
  removeTakeover(layout, VENDOR);
  removeFiles(layout);
  expect(dropIns()).toEqual({});
});

test.each(["/opt", "/usr"])("a hand-written controller unit keeps its command (prefix %s)", (prefix) => {
  const { units, adapt, dropIns } = image(prefix);
  write(join(units, "devplugd-akri-controller.service"), "# mine");
  expect(adapt(219).join()).not.toContain("controller");
  expect(dropIns()).not.toHaveProperty("devplugd-akri-controller");
});

test("an image's version comes from its own systemd", async () => {
  const root = scratchDirectory();
  expect(await systemdVersion(root)).toBeUndefined();
  write(join(root, "usr/lib/systemd/libsystemd-shared-239.so"));
  expect(await systemdVersion(root)).toBe(239);
});

test("a systemd without the + prefix gets the wait for kubelet again, unless the agent starts first", () => {
  const { layout, adapt, dropIns } = image();
  const waits = (version) =>
    adapt(version) && dropIns().devplugd.includes("ExecStartPre=-/opt/bin/devplugd wait-kubelet");
  expect([waits(230), waits(231)]).toEqual([true, false]);
  installFiles(layout, true);
  expect(waits(230)).toBe(false);
});
