import { toDnsLabel } from "../model/names.ts";
import type { Slots } from "../model/resource.ts";
import type { Cancel, Clock } from "../runtime/clock.ts";
import { Latest } from "../runtime/latest.ts";

/** Kubelet takes a device that it has not heard of for 30 s to be of unknown health. */
const REPEAT_MS = 20_000;

/** By device name, with the fault of each that is unhealthy. */
export type Health = ReadonlyMap<string, string | undefined>;

/** What one driver's health streams say. */
export class HealthReports {
  readonly latest = new Latest<Health>(new Map());
  private cancelRepeat?: Cancel;

  constructor(private readonly clock: Clock) {}

  update(slots: Slots | undefined, heldIds: Iterable<string>): void {
    const health = new Map<string, string | undefined>();
    for (const id of heldIds) health.set(toDnsLabel(id), "it is no longer found");
    for (const [id, { unhealthyReason }] of slots ?? []) health.set(toDnsLabel(id), unhealthyReason);
    this.send(health);
  }

  close(): void {
    this.cancelRepeat?.();
  }

  private send(health: Health): void {
    this.latest.set(health);
    this.cancelRepeat?.();
    this.cancelRepeat = this.clock.after(REPEAT_MS, () => this.send(new Map(health)));
  }
}
