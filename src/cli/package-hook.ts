import { loadConfig } from "../config/load.ts";
import { adoptEarlierInstall, removeAdoptionLinks } from "../install/adopt.ts";
import { installedUnits, isEnabled, putStarterConfig } from "../install/files.ts";
import { handOver } from "../install/handover.ts";
import { CONTROLLER_UNIT, findLayout, type Layout, UNIT } from "../install/layout.ts";
import { adaptToSystemd, systemdVersion } from "../install/old-systemd.ts";
import { removeAgent, restoreVendorUnits } from "../install/removal.ts";
import { configPathOf, hasSystemd, startUnit, systemctl, unitProperty } from "../install/systemctl.ts";
import { takenOverUnits } from "../install/takeover.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { leaveCluster } from "./leave-cluster.ts";
import { type ExitStatus, print } from "./output.ts";

type PackageEvent = "installed" | "upgraded" | "removing";

export async function packageHook(event: PackageEvent, { start }: { start: boolean }): Promise<ExitStatus> {
  const layout = findLayout("/", undefined);
  if (!layout.packaged) throw new InputError("No package of devplugd is installed here.");
  // False when the package is installed into an OS image.
  const live = hasSystemd();
  if (event === "removing") {
    print(...(await restoreVendorUnits(takenOverUnits(layout), layout, live)));
    if (live)
      await warnOnError("the cluster may keep this node's labels and finalizers", async () =>
        print(...(await leaveCluster())),
      );
    print(...(await removeAgent(layout, live)), ...removeAdoptionLinks(layout));
    return 0;
  }
  const fresh = event === "installed" && (await setUp(layout));
  let adapted: string[] = [];
  await warnOnError("the units were not adapted to this version of systemd", async () => {
    adapted = adaptToSystemd(layout, installedUnits(layout), await systemdVersion(layout.root));
  });
  print(...adapted);
  if (live) await systemctl("daemon-reload");
  // The drop-in for an old systemd changes a unit's type, which takes a restart.
  if (live && start) await restartUnits(layout, fresh, adapted.length === 0);
  return 0;
}

/** Returns true for a fresh install. After an earlier install, units stay enabled or disabled as they were. */
async function setUp(layout: Layout): Promise<boolean> {
  const { changes, found } = adoptEarlierInstall(layout);
  print(...changes, ...putStarterConfig(layout));
  if (found) return false;
  await warnOnError(`${UNIT} was not enabled`, () => systemctl("preset", UNIT));
  return true;
}

async function restartUnits(layout: Layout, fresh: boolean, mayHandOver: boolean): Promise<void> {
  const replaceIfRunning = async (unit: string): Promise<void> => {
    if (mayHandOver && (await handOver(unit))) return;
    // A masked or missing unit makes even try-restart fail.
    if ((await unitProperty(unit, "ActiveState")) !== "inactive") await startUnit("try-restart", unit);
  };
  await warnOnError(
    `${UNIT} was not started anew; once this is put right, run: systemctl restart ${UNIT}`,
    async () => {
      // On a broken config the old agent stays, since it may have no stored copy of the last good one to restart from.
      await loadConfig(await configPathOf(UNIT));
      if (fresh && isEnabled(layout, UNIT)) await startUnit("restart", UNIT);
      else await replaceIfRunning(UNIT);
    },
  );
  for (const unit of [CONTROLLER_UNIT, ...takenOverUnits(layout)]) {
    await warnOnError(`${unit} did not restart`, () => replaceIfRunning(unit));
  }
}

/** Only warns: a failed package script leaves the package half installed, and blocks apt or dnf. */
async function warnOnError(consequence: string, work: () => Promise<unknown>): Promise<void> {
  try {
    await work();
  } catch (error) {
    print(`Warning: ${consequence}`, ...messageOf(error).split("\n"));
  }
}
