import { type Clock, sleep } from "../runtime/clock.ts";
import { ApiError } from "./errors.ts";

/** Keeps one wrong Retry-After header from cutting a node off for hours. */
const MAX_PAUSE_MS = 60_000;

export interface Rate {
  readonly perSecond: number;
  readonly burst: number;
}

/** Paces one client's requests: a token bucket, and the pause that the server asks for with Retry-After. */
export class RateLimiter {
  /** The time at which the bucket is full again. Each token taken moves it on by one interval. */
  private fullAt = 0;
  private pausedUntil = 0;

  constructor(
    private readonly clock: Clock,
    private readonly rate: Rate,
  ) {}

  async takeToken(signal: AbortSignal): Promise<void> {
    const [now, intervalMs] = [this.clock.now(), 1000 / this.rate.perSecond];
    this.fullAt = Math.max(this.fullAt, now) + intervalMs;
    const delayMs = this.fullAt - now - this.rate.burst * intervalMs;
    if (delayMs > 0) await sleep(this.clock, delayMs, signal);
    signal.throwIfAborted();
  }

  pause(seconds: number): void {
    this.pausedUntil = Math.max(this.pausedUntil, this.clock.now() + Math.min(seconds * 1000, MAX_PAUSE_MS));
  }

  /** Throws at once if the pause lasts beyond `deadline`. */
  async waitOutPause(deadline: number, signal: AbortSignal): Promise<void> {
    while (this.pausedUntil > this.clock.now()) {
      if (this.pausedUntil >= deadline) {
        throw new ApiError("the server has asked for a pause (Retry-After)", 429, "TooManyRequests");
      }
      await sleep(this.clock, this.pausedUntil - this.clock.now(), signal);
      signal.throwIfAborted();
    }
  }
}
