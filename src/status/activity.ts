import type { Cancel, Clock } from "../runtime/clock.ts";
import { Lazy } from "../runtime/lazy.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import type { Metrics } from "./metrics.ts";

/** How long a refused allocation stays a problem. After that only the counter and the log have it. */
const REFUSAL_SHOWN_MS = 5 * 60_000;

/** Records what the backends do, in the log, the problems and the metrics' counters. */
export class Activity {
  /** Loaded when the HTTP server starts. Until then nothing is counted. */
  readonly metrics = new Lazy((): Metrics => new (require("./metrics.ts") as typeof import("./metrics.ts")).Metrics());
  private readonly refusalTimers = new Map<string, Cancel>();

  constructor(private readonly services: { readonly clock: Clock; readonly log: Log; readonly problems: Problems }) {}

  /** One Allocate for a container, or one prepare of a claim. */
  readonly onAllocate = (resource: string, ids: readonly string[], error?: string): void => {
    const { clock, log, problems } = this.services;
    this.metrics.loaded?.allocated(resource, error === undefined);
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
  readonly onRecovered = (resource: string, outageMs: number): void =>
    this.metrics.loaded?.recovered(resource, outageMs);

  close(): void {
    for (const cancel of this.refusalTimers.values()) cancel();
  }

  private clearRefusal(resource: string): void {
    this.refusalTimers.get(resource)?.();
    if (this.refusalTimers.delete(resource)) this.services.problems.set("allocate", resource, []);
  }
}
