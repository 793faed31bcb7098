import type { Holding } from "../../kubelet/pod-resources.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Log } from "../../runtime/log.ts";
import type { Problems } from "../../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { ActiveConfiguration } from "./active-configuration.ts";

const POLL_MS = 5000;

type Grant = Pick<Holding, "resource" | "id">;

/** A grant in kubelet's checkpoint, to a pod that kubelet has not cleaned up. */
export interface Trace extends Grant {
  /** The names of the variables in the reply, which tell the Instance behind an ID of the pool. */
  readonly variables: readonly string[];
}

export interface ReclaimerOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly holdings: () => Promise<Holding[]>;
  readonly traces: () => Trace[];
  readonly configurations: () => ActiveConfiguration[];
}

/**
 * Frees the slots whose pods have gone. Kubelet's list of pods is not enough: it leaves out init containers and, after
 * a restart, every pod until kubelet has reached the API server. Its checkpoint has those too.
 */
export class Reclaimer {
  private readonly queue: WorkQueue<void>;
  private polling = false;

  constructor(private readonly options: ReclaimerOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 250, capMs: POLL_MS },
      handle: () => this.check(),
      onError: (_, error) => {
        for (const { reservations } of options.configurations()) reservations.extendAll();
        this.report(this.hasReservations() ? [`no slot can be freed: ${messageOf(error)}`] : []);
      },
    });
  }

  /** Kubelet is polled only while there are claims, since all its clients share one rate limit. */
  wake(): void {
    if (!this.polling) this.queue.add();
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    this.report([]);
  }

  private async check(): Promise<Outcome> {
    if (this.options.configurations().length > 0) {
      const holdings = await this.options.holdings();
      const traces = this.options.traces();
      for (const active of this.options.configurations()) this.settle(active, holdings, traces);
    }
    this.report([]);
    this.polling = this.hasReservations();
    return this.polling ? { againInMs: POLL_MS } : undefined;
  }

  private settle(active: ActiveConfiguration, holdings: readonly Holding[], traces: readonly Trace[]): void {
    const { reservations } = active;
    const variables = new Map(traces.map((trace) => [textOf(trace), trace.variables]));
    for (const grant of [...holdings, ...traces]) active.adopt(grant, variables.get(textOf(grant)) ?? []);

    const listed = new Set(holdings.map(textOf));
    const grants = reservations
      .all()
      .map((reservation) => ({ reservation, grant: textOf(active.allocationOf(reservation)) }));
    for (const { reservation, grant } of grants)
      if (listed.has(grant) || variables.has(grant)) reservations.confirm(reservation);
    // The checkpoint can lack a new pod, or keep an ended one, until kubelet next writes it. Any list makes it do so.
    if (grants.some(({ grant }) => !listed.has(grant))) active.resources.resend();

    const freed = reservations.overdue();
    for (const reservation of freed) {
      reservations.release(reservation);
      this.options.log("debug", "freed a slot that no pod holds", { slot: reservation.slot });
    }
    if (freed.length > 0) active.reservationsChanged(freed.map(({ instance }) => instance));
  }

  private hasReservations(): boolean {
    return this.options.configurations().some(({ reservations }) => reservations.all().length > 0);
  }

  private report(messages: readonly string[]): void {
    this.options.problems.set("slots", undefined, messages);
  }
}

function textOf({ resource, id }: Grant): string {
  return `${resource} ${id}`;
}
