import type { KubeClient } from "../kube/client.ts";
import { isConflict } from "../kube/errors.ts";
import type { EventRecorder } from "../kube/events.ts";
import { Informer } from "../kube/informer.ts";
import { controllerOf, keyOf } from "../kube/objects.ts";
import { POD, type Pod } from "../kube/pod.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";

export interface RejectedPodsOptions {
  readonly nodeName: string;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly isOurs: (resource: string) => boolean;
}

/** The names in kubelet's reason for refusing to admit a pod. None for a pod that it has admitted. */
export function resourcesInRejection({ status }: Pod): string[] {
  const { reason = "", message = "" } = status ?? {};
  if (reason.startsWith("OutOf")) return [reason.slice("OutOf".length)];
  return reason === "UnexpectedAdmissionError" ? (message.match(/[\w.-]+\/[\w.-]*\w/g) ?? []) : [];
}

/** Deletes the pods that kubelet has rejected over one of this agent's resources, if a controller replaces them. */
export class RejectedPods {
  private readonly informer: Informer<Pod>;
  private readonly queue: WorkQueue<string>;
  private readonly handled = new WeakSet<Pod>();
  private readonly stopping = new AbortController();

  constructor(private readonly options: RejectedPodsOptions) {
    const { client, clock, problems, nodeName } = options;
    this.queue = new WorkQueue({
      clock,
      backoff: { firstMs: 1000, capMs: 60_000 },
      handle: (key) => this.handle(key),
      onError: (_, error) => problems.set("cluster pods", undefined, [messageOf(error)]),
    });
    this.informer = new Informer<Pod>({
      ...{ client, clock, problems },
      kind: POD,
      fieldSelector: `spec.nodeName=${nodeName},status.phase=Failed`,
      keep: ({ metadata: { namespace, name, uid, resourceVersion, ownerReferences, deletionTimestamp }, status }) => ({
        metadata: { namespace, name, uid, resourceVersion, ownerReferences, deletionTimestamp },
        status: { reason: status?.reason, message: status?.message },
      }),
      onChange: (key) => this.queue.add(key),
    });
  }

  /** Call it when the agent's resources have changed. */
  checkAll(): void {
    for (const pod of this.informer.values()) if (!this.handled.has(pod)) this.queue.add(keyOf(pod.metadata));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([this.informer.stop(), this.queue.stop()]);
    this.options.problems.set("cluster pods", undefined, []);
  }

  private async handle(key: string): Promise<Outcome> {
    const { client, events, log, problems, isOurs } = this.options;
    const pod = this.informer.get(key);
    const resource = pod && !pod.metadata.deletionTimestamp && resourcesInRejection(pod).find(isOurs);
    if (pod && resource) {
      const owner = controllerOf(pod);
      // A Node owns the mirror of a static pod, which nothing would replace.
      if (!owner || owner.kind === "Node") {
        events.warn(
          POD,
          pod,
          "PodRejected",
          `Kubelet rejected the pod over ${resource}. No controller replaces it, so create it again`,
        );
      } else {
        await client
          .delete(POD, pod.metadata, { uid: pod.metadata.uid }, { signal: this.stopping.signal })
          .catch((error: unknown) => {
            if (!isConflict(error)) throw error;
          });
        log("info", "deleted a pod that kubelet had rejected", { resource, pod: key });
      }
      this.handled.add(pod);
    }
    problems.set("cluster pods", undefined, []);
    return undefined;
  }
}
