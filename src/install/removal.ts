import { ownUnits, removeFiles } from "./files.ts";
import type { Layout } from "./layout.ts";
import { isMeantToRun, systemctl, unitProperty } from "./systemctl.ts";
import { giveBack } from "./takeover.ts";

// Each of these says what it changed, and leaves systemd alone unless `live`.

export async function returnToVendors(units: readonly string[], layout: Layout, live: boolean): Promise<string[]> {
  const changes: string[] = [];
  for (const unit of units) {
    const wanted = live && (await isMeantToRun(unit));
    // Stopped under our own settings, so that its sockets are gone before the vendor's plugin looks.
    if (wanted) await systemctl("stop", unit);
    changes.push(...giveBack(layout, unit));
    if (live) await systemctl("daemon-reload");
    // The vendor's unit may have been deleted or masked since.
    if (wanted && (await unitProperty(unit, "LoadState")) === "loaded") await systemctl("start", "--no-block", unit);
  }
  return changes;
}

export async function removeAgent(layout: Layout, live: boolean): Promise<string[]> {
  for (const unit of live ? ownUnits(layout) : []) {
    if ((await unitProperty(unit, "LoadState")) !== "not-found") await systemctl("stop", unit);
  }
  const changes = removeFiles(layout);
  if (live && changes.length > 0) await systemctl("daemon-reload");
  return changes;
}
