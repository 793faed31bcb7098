import type { Cancel, Clock } from "./clock.ts";

/** Turns a burst of events into one callback. Setting it while it is pending changes nothing. */
export class CoalescingTimer {
  private cancel?: Cancel;
  private closed = false;

  constructor(
    private readonly clock: Clock,
    private readonly callback: () => void,
  ) {}

  set(delayMs: number): void {
    if (this.closed) return;
    this.cancel ??= this.clock.after(delayMs, () => {
      this.cancel = undefined;
      this.callback();
    });
  }

  /** Cancels the timer, and ignores any later `set`. */
  close(): void {
    this.closed = true;
    this.cancel?.();
  }
}
