import { expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { checkSettings, findVendorUnit, removeTakeover, takenOverUnits, takeOver } from "./takeover.ts";

const NVIDIA = "nvidia-device-plugin";
const UNIT = "nvidia-k8s-device-plugin.service";

function image(files) {
  const root = scratchDirectory();
  for (const [path, text] of Object.entries(files)) write(join(root, path), text);
  return { root, prefix: "/usr/local" };
}

test("the drop-in keeps the unit's effective arguments, as they were written", () => {
  const layout = image({
    [`usr/lib/systemd/system/${UNIT}`]: "[Service]\nExecStart=/usr/bin/nvidia-device-plugin --old\n",
    [`usr/lib/systemd/system/${UNIT}.d/exec.conf`]: "[Service]\nExecStart=/bin/overridden\n",
    [`etc/systemd/system/${UNIT}.d/exec.conf`]:
      "[Service]\r\nExecStart=\r\nExecStart=-/usr/bin/nvidia-device-plugin \\\r\n# why\r\n  --a '%H $&' $MORE\r\n#ExecStart=/bin/no\r\n",
  });
  const install = () => takeOver(layout, findVendorUnit(layout.root, NVIDIA, undefined));
  const dropIns = join(layout.root, `etc/systemd/system/${UNIT}.d`);
  expect(install()).toHaveLength(1);
  expect(readFileSync(join(dropIns, "zz-devplugd.conf"), "utf8").match(/^ExecStart=.*/gm)).toEqual([
    "ExecStart=",
    "ExecStart=/usr/local/bin/devplugd as nvidia-device-plugin    --a '%H $&' $MORE",
  ]);
  expect(install()).toEqual([]);
  expect([takenOverUnits(layout), takenOverUnits(layout, NVIDIA), takenOverUnits(layout, "isolcpu_plugin")]).toEqual([
    [UNIT],
    [UNIT],
    [],
  ]);
  removeTakeover(layout, UNIT);
  expect(readdirSync(dropIns)).toEqual(["exec.conf"]);
});

test.each([
  [undefined, `there is no ${UNIT} or nvidia-device-plugin.service`],
  ["wrapped", "does not start the plugin itself, but runs: /usr/bin/docker run plugin"],
  ["scripted", "does not start the plugin itself"],
  ["masked.service", "there is no masked.service"],
  ["../wrapped", "--unit must be the name of a service"],
])("the unit %j is refused", (unit, message) => {
  const { root } = image({
    "etc/systemd/system/wrapped.service": "[Service]\nExecStart=/usr/bin/docker run plugin\n",
    "etc/systemd/system/scripted.service": "[Service]\nExecStart=/opt/start-device-plugin.sh\n",
    "etc/systemd/system/masked.service": "",
  });
  expect(() => findVendorUnit(root, NVIDIA, unit)).toThrow(message);
});

const unitWith = (lines, files = {}) =>
  findVendorUnit(image({ [`etc/systemd/system/${UNIT}`]: `[Service]\n${lines}\n`, ...files }).root, NVIDIA, undefined);

test.each([
  ["--no-such-flag", "", "unknown flag --no-such-flag"],
  ["--mig-strategy 'a b'", "", 'found "a b"'],
  ["$MORE", 'Environment=A=b "MORE=-v=1 --mig-strategy=bad"', 'found "bad"'],
  [`--mig-strategy=\${WHICH}`, "EnvironmentFile=-/etc/default/plugin", 'found "from file"'],
  ["", "Environment=DEVICE_ID_STRATEGY=bad", "DEVICE_ID_STRATEGY: expected one of"],
  ["--config-file /no/such.yaml", "", "cannot read /no/such.yaml"],
])("a running unit with the arguments %j and %j is left as it is", async (args, more, message) => {
  const unit = unitWith(`ExecStart=/usr/bin/${NVIDIA} ${args}\n${more}`, {
    "etc/default/plugin": '# a\nWHICH="from file"\n',
  });
  await expect(checkSettings(unit, true)).rejects.toThrow(message);
});

test("a file that is not there yet, or is named by a specifier, gives only a note", async () => {
  const check = (args, isRunning) => checkSettings(unitWith(`ExecStart=/usr/bin/${NVIDIA} ${args}`), isRunning);
  expect(await check("--container-path-root /sys-root", true)).toEqual([]);
  expect(await check("--config-file /no/such.yaml", false)).toEqual([expect.stringContaining("not all checked")]);
  expect(await check("--config-file /etc/%H.yaml", true)).toEqual([expect.stringContaining("not all checked")]);
});
