import type { Device } from "../model/device.ts";
import type { Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";

/** How long after an Allocate reply its replicas stay in the list. */
export const KEEP_LISTED_MS = 1000;

/**
 * Keeps a replica in the list while kubelet allocates it, even if its device goes meanwhile. Kubelet looks the replica up
 * in the newest list after the Allocate reply, and 1.34 crashes if it is not there.
 */
export class RecentAllocations {
  private readonly replicas = new Map<string, { readonly device: Device; readonly until: number }>();

  constructor(private readonly clock: Clock) {}

  /** `replyInMs` is the longest that the reply may still take. */
  add({ slots }: Resource, ids: readonly string[], replyInMs: number): void {
    const until = this.clock.now() + replyInMs + KEEP_LISTED_MS;
    for (const id of ids) {
      const device = slots.get(id);
      if (device) this.replicas.set(id, { device, until });
    }
  }

  /** The resource with the recent replicas that it lacks, as unhealthy. It is the same object if it lacks none. */
  addTo(resource: Resource): Resource {
    const gone: [string, Device][] = [];
    for (const [id, { device, until }] of this.replicas) {
      if (this.clock.now() >= until) this.replicas.delete(id);
      else if (!resource.slots.has(id)) gone.push([id, { ...device, unhealthyReason: "it is no longer found" }]);
    }
    return gone.length > 0 ? { ...resource, slots: new Map([...resource.slots, ...gone]) } : resource;
  }
}
