export type Cancel = () => void;

/** The source of time and timers. Tests pass a fake one, so that they need not wait. */
export interface Clock {
  /** Monotonic milliseconds. */
  now(): number;
  after(delayMs: number, callback: () => void): Cancel;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(delayMs, callback) {
    // A deadline may have passed already, and setTimeout logs a warning for a negative delay.
    const timer = setTimeout(callback, Math.max(0, delayMs));
    return () => clearTimeout(timer);
  },
};

/** Settles as `work` does, or as `onTimeout` does once the time is up. The work itself is not stopped. */
export async function within<T>(clock: Clock, limitMs: number, work: Promise<T>, onTimeout: () => T): Promise<T> {
  const timeUp = Promise.withResolvers<void>();
  const cancel = clock.after(limitMs, timeUp.resolve);
  try {
    return await Promise.race([work, timeUp.promise.then(onTimeout)]);
  } finally {
    cancel();
  }
}

/** Ends early, and without an error, when the signal aborts. */
export function sleep(clock: Clock, delayMs: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      cancel();
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const cancel = clock.after(signal.aborted ? 0 : delayMs, wake);
    signal.addEventListener("abort", wake);
  });
}
