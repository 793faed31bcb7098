import { rmdirSync } from "node:fs";
import { join } from "node:path";
import * as v from "valibot";
import { APIS } from "../model/backend.ts";
import { listDirectory } from "../runtime/files.ts";
import { StoredFile } from "../runtime/stored-file.ts";
import type { Allocation } from "./allocation.ts";

export const HELD_FILE = "held.json";

const text = v.optional(v.string());
const Held = v.object({
  api: v.picklist(APIS),
  replicaId: v.string(),
  deviceId: v.string(),
  hardware: v.array(v.string()),
  ...{ identity: text, podUid: text, claimUid: text, claim: text, namespace: text },
});
const Stored = v.object({ allocations: v.array(Held) });

// A resource's held.json keeps the hardware keys of its held devices. Neither kubelet's checkpoint nor claims.json has
// them, and after the resource is renamed or removed no scan can supply them.

export function readHeld(directory: string, resource: string): Allocation[] {
  const allocations = new StoredFile(join(directory, HELD_FILE), Stored).content?.allocations ?? [];
  return allocations.map((held) => ({ ...held, resource, inPodList: false }));
}

/** Writes the file if it differs. With nothing held it is removed, and so is its directory if that is then empty. */
export function writeHeld(directory: string, all: readonly Allocation[]): void {
  const file = new StoredFile(join(directory, HELD_FILE), Stored, { isPublic: true });
  const rows = all.filter(({ hardware }) => hardware.length > 0).map((one) => v.parse(Held, one));
  // Containers that share a replica give equal rows.
  const allocations = [...new Map(rows.map((row) => [JSON.stringify(row), row])).values()];
  if (allocations.length > 0) file.save({ allocations });
  else if (file.content) {
    file.remove();
    if (listDirectory(directory).length === 0) rmdirSync(directory);
  }
}
