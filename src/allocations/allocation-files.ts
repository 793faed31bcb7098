import { join } from "node:path";
import { type Directories, stateDirectoryOf } from "../config/config.ts";
import { readCheckpoint } from "../kubelet/checkpoint.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { listDirectory, stat } from "../runtime/files.ts";
import { type Allocation, allocationOf } from "./allocation.ts";
import { CLAIMS_FILE, readClaims } from "./claim-store.ts";
import { HELD_FILE, readHeld } from "./held-file.ts";

export interface FileContents {
  /** From kubelet's checkpoint and every claims.json. They have no hardware keys. */
  readonly allocations: readonly Allocation[];
  /** The content of each held.json, by resource. */
  readonly recorded: ReadonlyMap<string, readonly Allocation[]>;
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
  private readonly lastClaims = new Map<string, readonly Allocation[]>();

  constructor(
    private readonly kubelet: KubeletDirectories,
    private readonly directories: Pick<Directories, "state">,
  ) {}

  /** Throws if a directory cannot be listed. */
  read(notice: Notice): FileContents {
    const recorded = new Map<string, Allocation[]>();
    const claimErrors = new Map<string, string>();
    const claimed = this.resourcesWithState(notice).flatMap((resource) => {
      const directory = stateDirectoryOf(this.directories, resource);
      notice.entries(directory, (name) => name === HELD_FILE || name.startsWith(CLAIMS_FILE));
      const held = readHeld(directory, resource);
      if (held.length > 0) recorded.set(resource, held);
      const { allocations, error } = this.readClaims(directory, resource, held);
      if (error) claimErrors.set(resource, error);
      return allocations;
    });

    notice.content(this.kubelet.checkpoint);
    const { entries, error: checkpointError } = readCheckpoint(this.kubelet.checkpoint);
    const lastKnown = this.lastCheckpoint ?? [...recorded.values()].flat().filter(({ podUid }) => podUid);
    const checkpointed = checkpointError
      ? lastKnown
      : entries.flatMap(({ resource, ids, ...holder }) =>
          ids.map((id) => ({ ...allocationOf(resource, "device-plugin", id), ...holder })),
        );
    const existing = this.ofExistingPods(checkpointed, notice);
    this.lastCheckpoint = checkpointed;
    return { allocations: [...existing, ...claimed], recorded, checkpointError, claimErrors };
  }

  private resourcesWithState(notice: Notice): string[] {
    const list = (path: string): string[] => {
      notice.entries(stateDirectoryOf(this.directories, path));
      return listDirectory(stateDirectoryOf(this.directories, path)).map((name) => join(path, name));
    };
    return list("").flatMap(list);
  }

  /** Claims prepared since the file was damaged count together with those known before. */
  private readClaims(
    directory: string,
    resource: string,
    held: readonly Allocation[],
  ): { allocations: Allocation[]; error?: string } {
    const { claims, error } = readClaims(directory);
    const allocations = claims.flatMap(({ uid: claimUid, namespace, name: claim, devices }) =>
      devices.map(({ id }) => ({ ...allocationOf(resource, "dra", id), claimUid, namespace, claim })),
    );
    const lastKnown = error ? (this.lastClaims.get(resource) ?? held.filter(({ claimUid }) => claimUid)) : allocations;
    if (error || lastKnown.length > 0) this.lastClaims.set(resource, lastKnown);
    else this.lastClaims.delete(resource);
    const lost = lastKnown.filter(({ claimUid }) => !claims.some(({ uid }) => uid === claimUid));
    return { allocations: [...allocations, ...lost], error };
  }

  /** The checkpoint keeps a deleted pod until kubelet next writes it, but the pod's directory is removed at once. */
  private ofExistingPods(checkpointed: readonly Allocation[], notice: Notice): readonly Allocation[] {
    if (checkpointed.length === 0) return [];
    const { pods } = this.kubelet;
    notice.entries(pods);
    // Without this directory kubelet's root is unknown, and so is which pods exist.
    if (!stat(pods)) return checkpointed;
    const known = new Set((this.lastCheckpoint ?? checkpointed).map(({ podUid }) => podUid));
    const existing = new Set(listDirectory(pods));
    for (const { podUid = "" } of checkpointed) {
      if (existing.has(podUid)) this.startingPods.delete(podUid);
      else if (!known.has(podUid)) this.startingPods.add(podUid);
    }
    return checkpointed.filter(({ podUid = "" }) => existing.has(podUid) || this.startingPods.has(podUid));
  }
}
