import type { Holding } from "../../kubelet/pod-resources.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Log } from "../../runtime/log.ts";
import type { Problems } from "../../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { Served } from "./served.ts";

const POLL_MS = 5000;
/** How long after this agent has reached the API server kubelet may still be waiting to. */
const KUBELET_LAG_MS = 120_000;

type Grant = Pick<Holding, "resource" | "id">;

/** A grant in kubelet's checkpoint, to a pod that kubelet has not cleaned up. */
export interface Trace extends Grant {
  /** The container is yet to start, or its pod has a process. */
  readonly isInUse: () => boolean;
}

export interface ReclaimerOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly holdings: () => Promise<Holding[]>;
  readonly traces: () => Trace[];
  readonly served: () => Served[];
  /** When the API server was first heard from. */
  readonly syncedAt: () => number | undefined;
}

/**
 * Frees the slots whose pods have gone. Kubelet's list has the last word, except where it is known to be short: it
 * leaves out init containers and, after a restart, every pod until kubelet has reached the API server.
 */
export class Reclaimer {
  private readonly queue: WorkQueue<"check">;
  private polling = false;

  constructor(private readonly options: ReclaimerOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 250, capMs: POLL_MS },
      handle: () => this.check(),
      onError: (_, error) => {
        for (const { ledger } of options.served()) ledger.extendAll();
        this.report(this.hasClaims() ? [`no slot can be freed: ${messageOf(error)}`] : []);
      },
    });
  }

  /** Kubelet is polled only while there are claims, since all its clients share one rate limit. */
  wake(): void {
    if (!this.polling) this.queue.add("check");
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    this.report([]);
  }

  private async check(): Promise<Outcome> {
    if (this.options.served().length > 0) {
      const holdings = await this.options.holdings();
      for (const served of this.options.served()) this.settle(served, holdings);
    }
    this.report([]);
    this.polling = this.hasClaims();
    return this.polling ? { againInMs: POLL_MS } : undefined;
  }

  private settle(served: Served, holdings: readonly Holding[]): void {
    const { clock, log, syncedAt } = this.options;
    const { ledger } = served;
    const held = new Set(holdings.map(textOf));
    for (const claim of ledger.all()) if (held.has(textOf(served.grantOf(claim)))) ledger.confirm(claim);
    for (const holding of holdings) served.adopt(holding);

    const overdue = ledger.overdue();
    if (overdue.length === 0) return;
    const traces = Map.groupBy(this.options.traces(), textOf);
    const kubeletMayLag = clock.now() - (syncedAt() ?? clock.now()) < KUBELET_LAG_MS;
    const freed = overdue.filter(({ claim, unconfirmed }) => {
      const found = traces.get(textOf(served.grantOf(claim))) ?? [];
      return !found.some((trace) => (unconfirmed && kubeletMayLag) || trace.isInUse());
    });
    for (const { claim } of freed) {
      ledger.release(claim);
      log("debug", "freed a slot", { slot: claim.slot });
    }
    if (freed.length > 0) served.claimsChanged(freed.map(({ claim }) => claim.instance));
  }

  private hasClaims(): boolean {
    return this.options.served().some(({ ledger }) => ledger.all().length > 0);
  }

  private report(messages: readonly string[]): void {
    this.options.problems.set("slots", undefined, messages);
  }
}

function textOf({ resource, id }: Grant): string {
  return `${resource} ${id}`;
}
