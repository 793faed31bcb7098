import { expect, test } from "bun:test";
import { handoverDropIn } from "./handover.ts";

const settingsFor = (unit, environment = "") =>
  handoverDropIn(unit, "/run/x.pid", environment)
    ?.split("\n")
    .filter((line) => /^\w+=/.test(line));

test("the successor gets the unit's last command as it is written, and the commands that follow a start run again", () => {
  const unit = [
    "ExecStart=/usr/bin/plugin",
    "ExecStartPost=/bin/dropped",
    "ExecStartPost=",
    "ExecStartPost=/bin/sh -c 'echo $MAINPID >/run/plugin.pid'",
    "ExecStart=",
    `ExecStart=/opt/bin/devplugd as isolcpu_plugin $ARGS "a b" %n $&`,
  ];
  expect(settingsFor(unit.join("\n"), "A=1\0WATCHDOG_USEC=30000000\0")).toEqual([
    "PIDFile=/run/x.pid",
    "ExecReload=",
    `ExecReload=/opt/bin/devplugd start-successor /run/x.pid -- /opt/bin/devplugd as isolcpu_plugin $ARGS "a b" %n $&`,
    "ExecReload=/opt/bin/devplugd stop-predecessor",
    "ExecReload=/bin/sh -c 'echo $MAINPID >/run/plugin.pid'",
    "Environment=WATCHDOG_USEC=30000000",
  ]);
});

test.each([
  "/opt/wrapper /usr/bin/devplugd run",
  "/usr/bin/devplugd akri-controller",
  "@/usr/bin/devplugd name run",
  "",
])("a unit that runs %j is not handed over", (command) => expect(settingsFor(`ExecStart=${command}`)).toBeUndefined());
