import { toDnsLabel } from "../model/names.ts";
import type { Slots } from "../model/resource.ts";
import type { Cancel, Clock } from "../runtime/clock.ts";
import { Latest } from "../runtime/latest.ts";

/** Reports are repeated, since kubelet marks a device's health unknown after 30 s without one. */
const REPEAT_MS = 20_000;

/** Maps each device name to why it is unhealthy, or to undefined. */
export type Health = ReadonlyMap<string, string | undefined>;

/** The content of one driver's NodeWatchResources streams. */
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
