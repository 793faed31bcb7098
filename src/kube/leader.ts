import type { V1Lease } from "@kubernetes/client-node";
import type { Cancel, Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { KubeClient } from "./client.ts";
import { isConflict } from "./errors.ts";
import type { Kind, Ref, Stored } from "./objects.ts";

const LEASE_SECONDS = 15;
/** A leader that cannot renew for this long stops. It is well below the Lease's duration, to allow for clock drift. */
const RENEW_DEADLINE_MS = 10_000;
const RETRY_PERIOD_MS = 2000;
const CALL_TIMEOUT_MS = 3000;

export type Lease = Stored<V1Lease>;

export const LEASE: Kind<Lease> = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", plural: "leases" };

export interface Work {
  /** Must stop writing at once, before it returns its promise. */
  stop(): Promise<void>;
}

export interface ElectionOptions<W extends Work> {
  /** Must not be the work's own client, or a renewal would wait behind the work's requests. */
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly lease: Ref;
  /** Unique to this process. */
  readonly identity: string;
  /** Called at the start of each term, so that no cached state carries over from the last. */
  readonly lead: () => W;
}

/**
 * Leader election: runs the work in one process at a time. It never compares the Lease's times with
 * the local clock.
 */
export class Election<W extends Work> {
  /** Present while this process leads. */
  work?: W;
  /** The Lease, and when it was last seen to change. It expires `leaseDurationSeconds` after that time. */
  private observed?: { readonly lease: Lease; readonly at: number };
  private cancelExpiry?: Cancel;
  private resigned: Promise<unknown> = Promise.resolve();
  private readonly stopping = new AbortController();
  private readonly queue: WorkQueue<void>;

  constructor(private readonly options: ElectionOptions<W>) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 250, capMs: RETRY_PERIOD_MS },
      handle: () => this.acquireOrRenew(),
      onError: (_, error) => {
        if (isConflict(error) || this.stopping.signal.aborted) return;
        options.problems.set("lease", undefined, [messageOf(error)]);
      },
    });
    this.queue.add();
  }

  /** Releases the Lease, so that a successor need not wait for it to expire. */
  async stop(): Promise<void> {
    const { client, lease, identity, log } = this.options;
    this.stopping.abort();
    await this.queue.stop();
    this.resign();
    await this.resigned;
    try {
      const call = { timeoutMs: CALL_TIMEOUT_MS / 2 };
      const current = await client.get(LEASE, lease, call);
      if (current?.spec?.holderIdentity !== identity) return;
      await client.update(LEASE, { ...current, spec: { ...current.spec, holderIdentity: "" } }, call);
    } catch (error) {
      log("debug", messageOf(error));
    }
  }

  private async acquireOrRenew(): Promise<Outcome> {
    const { client, clock, problems, lease, identity } = this.options;
    const call = { signal: this.stopping.signal, timeoutMs: CALL_TIMEOUT_MS };
    const current = await client.get(LEASE, lease, call);
    if (current && this.isHeldByAnother(current)) {
      this.resign("another process holds the Lease");
    } else {
      // The server takes only times with microseconds.
      const now = new Date().toISOString().replace("Z", "000Z");
      const { holderIdentity, leaseTransitions = -1 } = current?.spec ?? {};
      const takeOver = holderIdentity !== identity && { acquireTime: now, leaseTransitions: leaseTransitions + 1 };
      const renewal = { holderIdentity: identity, leaseDurationSeconds: LEASE_SECONDS, renewTime: now };
      const spec = { ...current?.spec, ...takeOver, ...renewal };
      // Counted from before the write, since others may see it long before its answer arrives.
      const termEndsAt = clock.now() + RENEW_DEADLINE_MS;
      await (current
        ? client.update(LEASE, { ...current, spec }, call)
        : client.create(LEASE, { metadata: lease, spec }, call));
      this.leadUntil(termEndsAt);
    }
    problems.set("lease", undefined, []);
    return { againInMs: RETRY_PERIOD_MS };
  }

  private isHeldByAnother(lease: Lease): boolean {
    const { clock, identity, log } = this.options;
    const { holderIdentity: holder, leaseDurationSeconds = LEASE_SECONDS } = lease.spec ?? {};
    const before = this.observed?.lease;
    if (!this.observed || before?.metadata.resourceVersion !== lease.metadata.resourceVersion)
      this.observed = { lease, at: clock.now() };
    if (!holder || holder === identity) return false;
    if (holder !== before?.spec?.holderIdentity) log("info", "standing by", { leader: holder });
    return clock.now() - this.observed.at < leaseDurationSeconds * 1000;
  }

  private leadUntil(time: number): void {
    const { clock, log, identity, lead } = this.options;
    this.cancelExpiry?.();
    this.cancelExpiry = clock.after(time - clock.now(), () => this.resign("the Lease could not be renewed"));
    if (this.work) return;
    log("info", "leading", { identity });
    this.work = lead();
  }

  private resign(cause?: string): void {
    this.cancelExpiry?.();
    if (!this.work) return;
    if (cause) this.options.log("warn", "no longer leading", { cause });
    this.resigned = this.work.stop();
    this.work = undefined;
  }
}
