import { ownUnits, removeFiles } from "./files.ts";
import { type Layout, REPAIR_SOCKET } from "./layout.ts";
import { isActiveOrEnabled, systemctl, unitProperty } from "./systemctl.ts";
import { removeTakeover } from "./takeover.ts";

// Each function returns what it changed, and calls systemctl only if `live`.

export async function restoreVendorUnits(units: readonly string[], layout: Layout, live: boolean): Promise<string[]> {
  const changes: string[] = [];
  for (const unit of units) {
    const wanted = live && (await isActiveOrEnabled(unit));
    // Stops the unit while the drop-in still applies, so that its sockets are gone before the vendor's plugin starts.
    if (wanted) await systemctl("stop", unit);
    changes.push(...removeTakeover(layout, unit));
    if (live) await systemctl("daemon-reload");
    // The vendor's unit may have been deleted or masked since.
    if (wanted && (await unitProperty(unit, "LoadState")) === "loaded") await systemctl("start", "--no-block", unit);
  }
  return changes;
}

export async function removeAgent(layout: Layout, live: boolean): Promise<string[]> {
  for (const unit of live ? [...ownUnits(layout), REPAIR_SOCKET] : []) {
    if ((await unitProperty(unit, "LoadState")) !== "not-found") await systemctl("stop", unit);
  }
  const changes = removeFiles(layout);
  if (live && changes.length > 0) await systemctl("daemon-reload");
  return changes;
}
