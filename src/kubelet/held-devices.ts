import { deviceIdOf } from "../model/names.ts";
import { stat } from "../runtime/files.ts";
import { readCheckpoint } from "./checkpoint.ts";
import type { KubeletDirectories } from "./directories.ts";
import type { Holding, PodResources } from "./pod-resources.ts";

type Grant = Pick<Holding, "resource" | "id">;

/** Which devices pods hold, by device ID, whichever replica it is. */
export class HeldDevices {
  constructor(
    private readonly directories: KubeletDirectories,
    private readonly podResources: PodResources,
    /** The replicas in prepared DRA claims, which kubelet's device manager knows nothing of. */
    private readonly claimed: (resource: string) => Iterable<string>,
  ) {}

  /** The only record there is while kubelet is down. */
  atLastCheckpoint(resource: string): ReadonlySet<string> {
    return this.devicesOf(resource, this.checkpointed());
  }

  async now(): Promise<(resource: string) => ReadonlySet<string>> {
    const grants = await this.podResources.holdings().catch(() => this.checkpointed());
    return (resource) => this.devicesOf(resource, grants);
  }

  /** The replicas that pods hold through the device plugin API. A kubelet that has just started lists no pods yet. */
  async granted(resource: string): Promise<Set<string>> {
    const listed = await this.podResources.holdings().catch(() => []);
    return new Set(idsOf(resource, [...listed, ...this.ofExistingPods()]));
  }

  /** The same for every resource, by device ID, from the checkpoint alone. */
  grantedDevices(): Map<string, string> {
    return new Map(this.ofExistingPods().map(({ id, resource }) => [deviceIdOf(id), resource]));
  }

  private ofExistingPods(): Grant[] {
    return this.checkpointed().filter(({ podUid }) => stat(this.directories.podDirectory(podUid)));
  }

  private devicesOf(resource: string, grants: readonly Grant[]): Set<string> {
    return new Set([...idsOf(resource, grants), ...this.claimed(resource)].map(deviceIdOf));
  }

  private checkpointed(): (Grant & { podUid: string })[] {
    return readCheckpoint(this.directories.checkpoint).flatMap(({ resource, ids, podUid }) =>
      ids.map((id) => ({ resource, id, podUid })),
    );
  }
}

function idsOf(resource: string, grants: readonly Grant[]): string[] {
  return grants.filter((grant) => grant.resource === resource).map(({ id }) => id);
}
