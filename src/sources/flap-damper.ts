import type { Cancel, Clock } from "../runtime/clock.ts";

/** A device flaps once it has been lost this often within the window. A person who replugs it stays below that. */
const LOSSES = 10;
const WINDOW_MS = 30_000;
/** It has settled when it has neither come nor gone for this long. */
const SETTLE_MS = 5000;

export const FLAPPING = `it keeps coming and going, and stays unhealthy until it has settled for ${SETTLE_MS / 1000} s`;

/** Finds the devices that keep coming and going, so that each of their changes need not reach kubelet and the log. */
export class FlapDamper<T extends { readonly id: string }> {
  private present: ReadonlyMap<string, T> = new Map();
  /** By ID, the times of the latest losses within the window. */
  private readonly losses = new Map<string, readonly number[]>();
  private readonly flapping = new Map<string, { readonly device: T; settlesAt: number }>();
  private cancelTimer?: Cancel;

  /** `rescan` is called when a device may have settled. */
  constructor(
    private readonly clock: Clock,
    private readonly rescan: () => void,
  ) {}

  /** Takes the usable devices of each scan. Returns those that flap, by ID, as they were when they began to. */
  observe(devices: readonly T[]): ReadonlyMap<string, T> {
    const [now, before] = [this.clock.now(), this.present];
    this.present = new Map(devices.map((device) => [device.id, device]));
    for (const [id, state] of this.flapping) {
      if (before.has(id) !== this.present.has(id)) state.settlesAt = now + SETTLE_MS;
      else if (state.settlesAt <= now) this.flapping.delete(id);
    }
    const isRecent = (time: number): boolean => now - time < WINDOW_MS;
    for (const [id, times] of this.losses) if (!times.some(isRecent)) this.losses.delete(id);
    for (const device of before.values()) {
      const { id } = device;
      if (this.present.has(id)) continue;
      const times = [...(this.losses.get(id) ?? []), now].filter(isRecent).slice(-LOSSES);
      this.losses.set(id, times);
      if (times.length === LOSSES && !this.flapping.has(id))
        this.flapping.set(id, { device, settlesAt: now + SETTLE_MS });
    }

    this.cancelTimer?.();
    const next = this.flapping.values().reduce((soonest, { settlesAt }) => Math.min(soonest, settlesAt), Infinity);
    this.cancelTimer = next < Infinity ? this.clock.after(next - now, this.rescan) : undefined;
    return new Map(Array.from(this.flapping, ([id, { device }]) => [id, device]));
  }

  close(): void {
    this.cancelTimer?.();
  }
}
