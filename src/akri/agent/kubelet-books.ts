import { readCheckpoint, replyOf } from "../../kubelet/checkpoint.ts";
import type { KubeletDirectories } from "../../kubelet/directories.ts";
import type { PodResources } from "../../kubelet/pod-resources.ts";
import { healthySlotIds, type Resource } from "../../model/resource.ts";
import { type Clock, within } from "../../runtime/clock.ts";
import { stat } from "../../runtime/files.ts";
import type { Trace } from "./reclaimer.ts";

const LISTING_LOOKS = 4;
const LISTING_PAUSE_MS = 10;
const LISTING_LIMIT_MS = 250;

/** The checkpoint names a deleted pod until kubelet next writes it, but that pod's directory goes at once. */
export function readTraces(kubelet: KubeletDirectories): Trace[] {
  return readCheckpoint(kubelet.checkpoint)
    .filter(({ podUid }) => stat(kubelet.podDirectory(podUid)))
    .flatMap((entry) => {
      const variables = Object.keys(replyOf(entry).envs);
      return entry.ids.map((id) => ({ resource: entry.resource, id, variables }));
    });
}

/** Gives kubelet a moment to take in a list. If it does not, the next pod takes its chance. */
export function untilListed(podResources: PodResources, clock: Clock, resource: Resource): Promise<void> {
  const look = async (): Promise<void> => {
    for (let looks = 0; looks < LISTING_LOOKS; looks++) {
      const view = await podResources.allocatable().catch(() => undefined);
      if (!view || healthySlotIds(resource).every((id) => view.get(resource.name)?.has(id))) return;
      await new Promise<void>((resolve) => clock.after(LISTING_PAUSE_MS, resolve));
    }
  };
  return within(clock, LISTING_LIMIT_MS, look(), () => {});
}
