import type { AllocationTracker } from "../allocations/tracker.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import type { Lazy } from "../runtime/lazy.ts";
import type { Problems } from "../runtime/problems.ts";
import type { NodeState, ResourceState } from "./node-state.ts";

/** The check waits this long, so that another agent that is starting too can lock its own resources first. */
const DELAY_MS = 2000;

export interface LeftoverClaimsOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly dra: Lazy<{ unprepareLeftovers(resource: string): void }>;
}

/**
 * Finds prepared DRA claims whose resource is not offered, because it has left the config or cannot be scanned, and has
 * a driver started for them. Without one, their pods would stay Terminating.
 */
export class LeftoverClaims {
  private readonly timer: CoalescingTimer;

  constructor(private readonly options: LeftoverClaimsOptions) {
    this.timer = new CoalescingTimer(options.clock, () => this.check());
  }

  checkSoon(): void {
    this.timer.set(DELAY_MS);
  }

  close(): void {
    this.timer.close();
  }

  private check(): void {
    const { state, tracker, problems, dra } = this.options;
    const isInFirstScan = ({ name, wanted }: ResourceState): boolean => !wanted && problems.of(name).length === 0;
    for (const { api, resource } of tracker.all()) {
      const configured = state.get(resource);
      if (api !== "dra" || configured?.offered) continue;
      // A resource that is not configured may yet be derived from another's first scan, as a MIG profile is.
      if ((configured ? [configured] : state.all()).some(isInFirstScan)) this.checkSoon();
      else dra.get().unprepareLeftovers(resource);
    }
  }
}
