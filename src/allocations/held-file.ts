import { join } from "node:path";
import * as v from "valibot";
import { APIS } from "../model/backend.ts";
import { removeIfEmpty } from "../runtime/ordered-files.ts";
import { isUnread, StoredFile } from "../runtime/stored-file.ts";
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

/** Gives an error in place of the allocations if the file may have some that cannot be read now. */
export async function readHeld(directory: string, resource: string): Promise<{ held?: Allocation[]; error?: string }> {
  const { content, readError } = await fileIn(directory).read();
  if (isUnread(readError)) return { error: readError.message };
  return { held: (content?.allocations ?? []).map((row) => ({ ...row, resource, inPodList: false })) };
}

/**
 * Writes the file if `wanted` differs from what was last read from it. With nothing held it is removed, and so is its
 * directory if that is then empty. A file that has other rows by now is left until those have been read.
 */
export async function writeHeld(
  directory: string,
  lastRead: readonly Allocation[],
  wanted: readonly Allocation[],
): Promise<void> {
  const [expected, allocations] = [rowsOf(lastRead), rowsOf(wanted)];
  if (Bun.deepEquals(expected, allocations)) return;
  const file = fileIn(directory);
  const { content } = await file.read();
  if (content && !Bun.deepEquals(rowsOf(content.allocations), expected)) return;
  if (allocations.length > 0) await file.save({ allocations });
  else if (content) {
    await file.remove();
    await removeIfEmpty(directory);
  }
}

function fileIn(directory: string): StoredFile<typeof Stored> {
  return new StoredFile(join(directory, HELD_FILE), Stored, { isPublic: true });
}

function rowsOf(allocations: readonly Pick<Allocation, "hardware">[]): v.InferOutput<typeof Held>[] {
  const rows = allocations.filter(({ hardware }) => hardware.length > 0).map((one) => v.parse(Held, one));
  // Containers that share a replica give equal rows.
  return [...new Map(rows.map((row) => [JSON.stringify(row), row])).values()];
}
