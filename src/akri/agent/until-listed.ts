import type { PodResources } from "../../kubelet/pod-resources.ts";
import { healthySlotIds, type Resource } from "../../model/resource.ts";
import { type Clock, within } from "../../runtime/clock.ts";

const ATTEMPTS = 4;
const PAUSE_MS = 10;
const LIMIT_MS = 250;

/** Waits briefly until kubelet counts the resource's healthy devices as allocatable. It gives up without an error. */
export function untilListed(podResources: PodResources, clock: Clock, resource: Resource): Promise<void> {
  const poll = async (): Promise<void> => {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const view = await podResources.allocatable().catch(() => undefined);
      if (!view || healthySlotIds(resource).every((id) => view.get(resource.name)?.has(id))) return;
      await new Promise<void>((resolve) => clock.after(PAUSE_MS, resolve));
    }
  };
  return within(clock, LIMIT_MS, poll(), () => {});
}
