import { dirname, join } from "node:path";
import { containerProcesses } from "../../diagnosis/processes.ts";
import { readCheckpoint } from "../../kubelet/checkpoint.ts";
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
export function readTraces({ checkpoint, podResourcesSocket }: KubeletDirectories): Trace[] {
  const pods = join(dirname(dirname(podResourcesSocket)), "pods");
  let processes: ReturnType<typeof containerProcesses> | undefined;
  return readCheckpoint(checkpoint)
    .filter(({ podUid }) => stat(join(pods, podUid)))
    .flatMap(({ podUid, container, resource, ids }) => {
      const isInUse = (): boolean => {
        // Kubelet makes this directory only once it has the image.
        if (!stat(join(pods, podUid, "containers", container))) return true;
        processes ??= containerProcesses();
        return processes.some((process) => process.podUid === podUid);
      };
      return ids.map((id) => ({ resource, id, isInUse }));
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
