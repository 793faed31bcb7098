import { loadConfig } from "../config/load.ts";
import { adoptEarlierInstall, removeAdoptionLinks } from "../install/adopt.ts";
import { isEnabled, putStarterConfig } from "../install/files.ts";
import { CONTROLLER_UNIT, findLayout, type Layout, UNIT } from "../install/layout.ts";
import { removeAgent, returnToVendors } from "../install/removal.ts";
import { hasSystemd, launch, systemctl, unitProperty } from "../install/systemctl.ts";
import { takenOver } from "../install/takeover.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { type ExitStatus, print } from "./output.ts";

type PackageEvent = "installed" | "upgraded" | "removing";

export async function packageHook(event: PackageEvent, { start }: { start: boolean }): Promise<ExitStatus> {
  const layout = findLayout("/", undefined);
  if (!layout.packaged) throw new InputError("No package of devplugd is installed here.");
  // Not so where the package goes into an image.
  const live = hasSystemd();
  if (event === "removing") {
    print(...(await returnToVendors(takenOver(layout), layout, live)));
    print(...(await removeAgent(layout, live)), ...removeAdoptionLinks(layout));
    return 0;
  }
  const fresh = event === "installed" && (await setUp(layout));
  if (live) await systemctl("daemon-reload");
  if (live && start) await restartUnits(layout, fresh);
  return 0;
}

/** True unless it found an earlier install, whose choice of what runs then stands. */
async function setUp(layout: Layout): Promise<boolean> {
  const { changes, found } = adoptEarlierInstall(layout);
  print(...changes, ...putStarterConfig(layout));
  if (found) return false;
  await orWarn(`${UNIT} was not enabled`, () => systemctl("preset", UNIT));
  return true;
}

async function restartUnits(layout: Layout, fresh: boolean): Promise<void> {
  await orWarn(`${UNIT} was not started anew; once this is put right, run: systemctl restart ${UNIT}`, async () => {
    // Restarting on a broken config would stop an agent that is still serving the last good one.
    loadConfig(/(?:^| )DEVPLUGD_CONFIG=(\S+)/.exec(await unitProperty(UNIT, "Environment"))?.[1]);
    if (fresh && isEnabled(layout, UNIT)) await launch("restart", UNIT);
    else await restartIfRunning(UNIT);
  });
  for (const unit of [CONTROLLER_UNIT, ...takenOver(layout)]) {
    await orWarn(`${unit} did not restart`, () => restartIfRunning(unit));
  }
}

async function restartIfRunning(unit: string): Promise<void> {
  // A masked or missing unit makes even try-restart fail.
  if ((await unitProperty(unit, "ActiveState")) !== "inactive") await launch("try-restart", unit);
}

/** A script that fails leaves the package half installed, and blocks the package manager's other work. */
async function orWarn(consequence: string, work: () => Promise<unknown>): Promise<void> {
  try {
    await work();
  } catch (error) {
    print(`Warning: ${consequence}`, ...messageOf(error).split("\n"));
  }
}
