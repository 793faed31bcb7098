/** A value that changes. A slow reader skips to the newest value, so no backlog can build. */
export class Latest<T> {
  private readonly waiters = new Set<() => void>();

  constructor(private value: T) {}

  get(): T {
    return this.value;
  }

  set(value: T): void {
    this.value = value;
    for (const wake of this.waiters) wake();
  }

  /** Yields the current value, then each newer one, until the signal aborts. */
  async *values(signal: AbortSignal): AsyncGenerator<T> {
    while (!signal.aborted) {
      const seen = this.value;
      yield seen;
      while (this.value === seen && !signal.aborted) await this.change(signal);
    }
  }

  private change(signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        this.waiters.delete(wake);
        signal.removeEventListener("abort", wake);
        resolve();
      };
      this.waiters.add(wake);
      signal.addEventListener("abort", wake);
    });
  }
}
