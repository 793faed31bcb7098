import { deviceIdOf } from "../model/names.ts";
import { readCheckpoint } from "./checkpoint.ts";
import type { KubeletDirectories } from "./directories.ts";
import type { Holding, PodResources } from "./pod-resources.ts";

type Grant = Pick<Holding, "resource" | "id">;

/** Which devices pods hold, by device ID, whichever replica it is. */
export class HeldDevices {
  constructor(
    private readonly directories: KubeletDirectories,
    private readonly podResources: PodResources,
  ) {}

  /** The only record there is while kubelet is down. */
  atLastCheckpoint(resource: string): ReadonlySet<string> {
    return devicesOf(resource, this.checkpointed());
  }

  async now(): Promise<(resource: string) => ReadonlySet<string>> {
    const grants = await this.podResources.holdings().catch(() => this.checkpointed());
    return (resource) => devicesOf(resource, grants);
  }

  private checkpointed(): Grant[] {
    return readCheckpoint(this.directories.checkpoint).flatMap(({ resource, ids }) =>
      ids.map((id) => ({ resource, id })),
    );
  }
}

function devicesOf(resource: string, grants: readonly Grant[]): Set<string> {
  return new Set(grants.filter((grant) => grant.resource === resource).map(({ id }) => deviceIdOf(id)));
}
