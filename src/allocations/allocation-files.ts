import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { type Directories, stateDirectoryOf } from "../config/config.ts";
import { readCheckpoint } from "../kubelet/checkpoint.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import { guarded, ignoreMissing } from "../runtime/async-files.ts";
import { cannot } from "../runtime/errors.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { type Allocation, allocationOf } from "./allocation.ts";
import { CLAIMS_FILE, readClaims } from "./claim-store.ts";
import { HELD_FILE, readHeld } from "./held-file.ts";

export interface FileContents {
  /** From kubelet's checkpoint and every claims.json. They have no hardware keys. */
  readonly allocations: readonly Allocation[];
  /** The content of each held.json, by resource. */
  readonly heldFiles: ReadonlyMap<string, readonly Allocation[]>;
  /** Why a directory or a held.json could not be read. */
  readonly errors: readonly string[];
  readonly checkpointError?: string;
  /** By resource. */
  readonly claimErrors: ReadonlyMap<string, string>;
}

/** Reads the files that record allocations, and writes none. For one that is unreadable, its last content stands. */
export class AllocationFiles {
  /**
   * Pods that are new in the checkpoint, and whose directory kubelet has not created yet. They count as holders until
   * the directory appears, or the tracker removes them after asking kubelet.
   */
  readonly startingPods = new Set<string>();
  private lastCheckpoint?: readonly Allocation[];
  private lastHeld: FileContents["heldFiles"] = new Map();
  private readonly lastClaims = new Map<string, readonly Allocation[]>();

  constructor(
    private readonly kubelet: KubeletDirectories,
    private readonly directories: Pick<Directories, "state">,
  ) {}

  async read(notice: Notice): Promise<FileContents> {
    const heldFiles = new Map<string, readonly Allocation[]>();
    const claimErrors = new Map<string, string>();
    const errors: string[] = [];
    const claimed = await inBatches(await this.resourcesWithState(notice, errors), async (resource) => {
      const directory = stateDirectoryOf(this.directories, resource);
      await notice.entries(directory, (name) => name === HELD_FILE || name.startsWith(CLAIMS_FILE));
      const { held = this.lastHeld.get(resource) ?? [], error: heldError } = await readHeld(directory, resource);
      if (heldError) errors.push(heldError);
      if (held.length > 0) heldFiles.set(resource, held);
      const { allocations, error } = await this.readClaims(directory, resource, held);
      if (error) claimErrors.set(resource, error);
      return allocations;
    });

    this.lastHeld = heldFiles;

    await notice.content(this.kubelet.checkpoint);
    const { entries, error: checkpointError } = await readCheckpoint(this.kubelet.checkpoint);
    const lastKnown = this.lastCheckpoint ?? [...heldFiles.values()].flat().filter(({ podUid }) => podUid);
    const checkpointed = checkpointError
      ? lastKnown
      : entries.flatMap(({ resource, ids, ...holder }) =>
          ids.map((id) => ({ ...allocationOf(resource, "device-plugin", id), ...holder })),
        );
    const existing = await this.ofExistingPods(checkpointed, notice, errors);
    this.lastCheckpoint = checkpointed;
    return {
      allocations: [...existing, ...claimed.flat()],
      heldFiles,
      checkpointError,
      claimErrors,
      errors: errors.sort(),
    };
  }

  /** If a directory cannot be listed, the resources whose files are known are still read. */
  private async resourcesWithState(notice: Notice, errors: string[]): Promise<string[]> {
    const list = async (below: string): Promise<string[]> =>
      ((await tryList(stateDirectoryOf(this.directories, below), notice, errors)) ?? []).map((name) =>
        join(below, name),
      );
    const listed = (await inBatches(await list(""), list)).flat();
    return [...new Set([...listed, ...this.lastClaims.keys(), ...this.lastHeld.keys()])];
  }

  /** After an error, the claims that were known before and are missing from the file still count. */
  private async readClaims(
    directory: string,
    resource: string,
    held: readonly Allocation[],
  ): Promise<{ allocations: Allocation[]; error?: string }> {
    const { claims, error } = await readClaims(directory);
    const allocations = claims.flatMap(({ uid: claimUid, namespace, name: claim, devices }) =>
      devices.map(({ id }) => ({ ...allocationOf(resource, "dra", id), claimUid, namespace, claim })),
    );
    const lastKnown = error ? (this.lastClaims.get(resource) ?? held) : [];
    const missing = lastKnown.filter(({ claimUid }) => claimUid && !claims.some(({ uid }) => uid === claimUid));
    if (error || allocations.length > 0) this.lastClaims.set(resource, error ? missing : allocations);
    else this.lastClaims.delete(resource);
    return { allocations: [...allocations, ...missing], error };
  }

  /** The checkpoint keeps a deleted pod until kubelet next writes it, but the pod's directory is removed at once. */
  private async ofExistingPods(
    checkpointed: readonly Allocation[],
    notice: Notice,
    errors: string[],
  ): Promise<readonly Allocation[]> {
    if (checkpointed.length === 0) return [];
    const pods = await tryList(this.kubelet.pods, notice, errors);
    // Without this directory, as under a kubelet root that was not found, it is unknown which pods exist.
    if (!pods) return checkpointed;
    const known = new Set((this.lastCheckpoint ?? checkpointed).map(({ podUid }) => podUid));
    const existing = new Set(pods);
    for (const { podUid = "" } of checkpointed) {
      if (existing.has(podUid)) this.startingPods.delete(podUid);
      else if (!known.has(podUid)) this.startingPods.add(podUid);
    }
    return checkpointed.filter(({ podUid = "" }) => existing.has(podUid) || this.startingPods.has(podUid));
  }
}

/** Lists and watches a directory. Returns undefined if it is missing, or after adding an error to `errors`. */
async function tryList(directory: string, notice: Notice, errors: string[]): Promise<string[] | undefined> {
  await notice.entries(directory);
  try {
    return await guarded(directory, () => readdir(directory)).catch(ignoreMissing);
  } catch (error) {
    errors.push(cannot(`list ${directory}`, error).message);
    return undefined;
  }
}
