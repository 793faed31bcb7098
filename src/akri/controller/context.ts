import type { KubeClient } from "../../kube/client.ts";
import { isConflict, isNotFound } from "../../kube/errors.ts";
import type { EventRecorder } from "../../kube/events.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Log } from "../../runtime/log.ts";
import type { Problems } from "../../runtime/problems.ts";
import type { Semaphore } from "../../runtime/semaphore.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { OwnerKey } from "./objects.ts";

/** What the parts of the controller share for one term as leader. */
export interface Context {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly events: EventRecorder;
  /** Limits concurrent reconciles. Each waits here before it reads, so that it never acts on an old decision. */
  readonly workers: Semaphore;
  /** Aborts when the term ends. */
  readonly signal: AbortSignal;
}

export function ownerQueue(
  { clock, log, problems, workers, signal }: Context,
  job: string,
  reconcile: (owner: OwnerKey) => Promise<Outcome>,
): WorkQueue<OwnerKey> {
  return new WorkQueue<OwnerKey>({
    clock,
    backoff: { firstMs: 100, capMs: 120_000 },
    async handle(owner) {
      const outcome = await workers.run(() => reconcile(owner), signal);
      problems.set(`reconcile ${job}`, owner, []);
      return outcome;
    },
    onError(owner, error) {
      if (signal.aborted) return;
      if (isStale(error)) log("debug", messageOf(error), { resource: owner });
      else problems.set(`reconcile ${job}`, owner, [messageOf(error)]);
    },
  });
}

/** True if the object changed or was deleted after it was read. That is routine, and the retry sees the change. */
export function isStale(error: unknown): boolean {
  return isConflict(error) || isNotFound(error);
}
