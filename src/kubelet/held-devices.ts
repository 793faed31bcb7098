import * as v from "valibot";
import { deviceIdOf } from "../model/names.ts";
import { readText } from "../runtime/files.ts";
import type { KubeletDirectories } from "./directories.ts";
import type { Holding, PodResources } from "./pod-resources.ts";

const Checkpoint = v.object({
  Data: v.object({
    PodDeviceEntries: v.nullish(
      v.array(v.object({ ResourceName: v.string(), DeviceIDs: v.record(v.string(), v.array(v.string())) })),
      [],
    ),
  }),
});

type Grant = Pick<Holding, "resource" | "id">;

/** Which devices pods hold, by device ID, whichever replica it is. */
export class HeldDevices {
  constructor(
    private readonly directories: KubeletDirectories,
    private readonly podResources: PodResources,
  ) {}

  /** The only record there is while kubelet is down. It may still name pods that have since been deleted. */
  atLastCheckpoint(resource: string): ReadonlySet<string> {
    return devicesOf(resource, this.readCheckpoint());
  }

  async now(): Promise<(resource: string) => ReadonlySet<string>> {
    const grants = await this.podResources.holdings().catch(() => this.readCheckpoint());
    return (resource) => devicesOf(resource, grants);
  }

  /** The format is kubelet's private one, so a file that cannot be read counts as empty, as it does for kubelet. */
  private readCheckpoint(): Grant[] {
    try {
      const { Data } = v.parse(Checkpoint, JSON.parse(readText(this.directories.checkpoint) ?? ""));
      return Data.PodDeviceEntries.flatMap(({ ResourceName: resource, DeviceIDs }) =>
        Object.values(DeviceIDs).flatMap((ids) => ids.map((id) => ({ resource, id }))),
      );
    } catch {
      return [];
    }
  }
}

function devicesOf(resource: string, grants: readonly Grant[]): Set<string> {
  return new Set(grants.filter((grant) => grant.resource === resource).map(({ id }) => deviceIdOf(id)));
}
