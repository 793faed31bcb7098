import type { Cancel, Clock } from "../runtime/clock.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import type { Metrics } from "./metrics.ts";

/** How long a refused allocation stays a problem. After that only the counter and the log have it. */
const REFUSAL_SHOWN_MS = 5 * 60_000;

/** Records what the backends do, in the log, the problems and the metrics' counters. */
export class Activity {
  /** Set by the HTTP server, so that the metrics' code is loaded only on a node that serves them. */
  metrics?: Metrics;
  private readonly refusalTimers = new Map<string, Cancel>();

  constructor(private readonly services: { readonly clock: Clock; readonly log: Log; readonly problems: Problems }) {}

  /** One Allocate for a container, or one prepare of a claim. */
  readonly onAllocate = (resource: string, ids: readonly string[], error?: string): void => {
    const { clock, log, problems } = this.services;
    this.metrics?.allocated(resource, error === undefined);
    if (error === undefined) {
      log("debug", "allocated", { resource, ids: ids.join() });
      this.clearRefusal(resource);
      return;
    }
    problems.set("allocate", resource, [`refused an allocation: ${error}`]);
    this.refusalTimers.get(resource)?.();
    this.refusalTimers.set(
      resource,
      clock.after(REFUSAL_SHOWN_MS, () => this.clearRefusal(resource)),
    );
  };

  /** A resource that had lost its registration has it again. */
  readonly onRecovered = (resource: string, outageMs: number): void => this.metrics?.recovered(resource, outageMs);

  close(): void {
    for (const cancel of this.refusalTimers.values()) cancel();
  }

  private clearRefusal(resource: string): void {
    this.refusalTimers.get(resource)?.();
    if (this.refusalTimers.delete(resource)) this.services.problems.set("allocate", resource, []);
  }
}
