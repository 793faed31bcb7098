import type { Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import type { Problems } from "../runtime/problems.ts";
import { findOverlaps } from "./overlaps.ts";

/** Overlaps are only reported, so they wait until kubelet has been told. */
const DELAY_MS = 200;

/** Keeps the `overlap` problems up to date, for the config's resources and Akri's alike. */
export class OverlapReporter {
  private reported: ReadonlyMap<string, string[]> = new Map();
  private readonly alarm: CoalescingTimer;

  constructor(
    clock: Clock,
    private readonly problems: Problems,
    private readonly resources: () => readonly Resource[],
  ) {
    this.alarm = new CoalescingTimer(clock, () => this.check());
  }

  changed(): void {
    this.alarm.set(DELAY_MS);
  }

  close(): void {
    this.alarm.close();
  }

  private check(): void {
    const found = findOverlaps(this.resources().map(({ name, partOf = name, devices }) => ({ name: partOf, devices })));
    for (const name of new Set([...this.reported.keys(), ...found.keys()])) {
      this.problems.set("overlap", name, found.get(name) ?? []);
    }
    this.reported = found;
  }
}
