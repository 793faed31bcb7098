import type { Resource } from "../model/resource.ts";
import type { Cancel, Clock } from "../runtime/clock.ts";
import type { Problems } from "../runtime/problems.ts";
import { findOverlaps } from "./overlaps.ts";

/** Overlaps are only reported, so they wait until kubelet has been told. */
const DELAY_MS = 200;

/** Keeps the `overlap` problems up to date, for the config's resources and Akri's alike. */
export class OverlapReporter {
  private reported: ReadonlyMap<string, string[]> = new Map();
  private cancelCheck?: Cancel;

  constructor(
    private readonly clock: Clock,
    private readonly problems: Problems,
    private readonly resources: () => readonly Resource[],
  ) {}

  changed(): void {
    this.cancelCheck ??= this.clock.after(DELAY_MS, () => this.check());
  }

  close(): void {
    this.cancelCheck?.();
  }

  private check(): void {
    this.cancelCheck = undefined;
    const found = findOverlaps(this.resources().map(({ name, partOf = name, devices }) => ({ name: partOf, devices })));
    for (const name of new Set([...this.reported.keys(), ...found.keys()])) {
      this.problems.set("overlap", name, found.get(name) ?? []);
    }
    this.reported = found;
  }
}
