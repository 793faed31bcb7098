import type { Cancel, Clock } from "./clock.ts";

/** Gathers a burst into one call: setting it again before it has rung changes nothing. */
export class CoalescingTimer {
  private cancel?: Cancel;
  private closed = false;

  constructor(
    private readonly clock: Clock,
    private readonly ring: () => void,
  ) {}

  set(delayMs: number): void {
    if (this.closed) return;
    this.cancel ??= this.clock.after(delayMs, () => {
      this.cancel = undefined;
      this.ring();
    });
  }

  /** It never rings again. */
  close(): void {
    this.closed = true;
    this.cancel?.();
  }
}
