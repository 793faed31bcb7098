import type { Cancel, Clock } from "./clock.ts";

/** Undefined means done, and resets the key's backoff. `againInMs` requeues the key, and keeps its failure count. */
export type Outcome = undefined | { readonly againInMs: number };

interface Backoff {
  readonly firstMs: number;
  readonly capMs: number;
}

const DEFAULT_BACKOFF: Backoff = { firstMs: 20, capMs: 10_000 };

export interface WorkQueueOptions<Key> {
  readonly clock: Clock;
  readonly backoff?: Backoff;
  readonly handle: (key: Key) => Promise<Outcome>;
  readonly onError: (key: Key, error: unknown) => void;
  readonly random?: () => number;
}

interface Entry {
  run?: Promise<void>;
  /** Added since its run began. */
  dirty: boolean;
  /** `retryNow` was called during this run, so a failure of the run causes no backoff. */
  backoffReset: boolean;
  failures: number;
  /** Non-zero while the key waits after a failure. */
  backoffMs: number;
  cancelTimer?: Cancel;
}

/**
 * Like client-go's workqueue. A key has one run at a time, and a key added during its run gets exactly one more.
 * A handler that throws is retried with capped, jittered exponential backoff. A `WorkQueue<void>` has one job.
 */
export class WorkQueue<Key> {
  private readonly entries = new Map<Key, Entry>();
  private stopped = false;

  constructor(private readonly options: WorkQueueOptions<Key>) {}

  /** Queues the key. One that is backing off keeps waiting, so that a failure which causes an event cannot spin. */
  add(key: Key): void {
    if (this.stopped) return;
    const entry = this.entries.get(key) ?? { dirty: false, backoffReset: false, failures: 0, backoffMs: 0 };
    this.entries.set(key, entry);
    entry.dirty = true;
    if (entry.run || entry.backoffMs > 0) return;
    entry.cancelTimer?.();
    entry.run = Promise.resolve().then(() => this.run(key, entry));
  }

  /** Queues the key and resets its backoff. Use it when the cause of the failures has gone. */
  retryNow(key: Key): void {
    const entry = this.entries.get(key);
    if (entry) [entry.failures, entry.backoffMs, entry.backoffReset] = [0, 0, true];
    this.add(key);
  }

  /** The key's current backoff delay, or 0. */
  backoffMs(key: Key): number {
    return this.entries.get(key)?.backoffMs ?? 0;
  }

  /** Starts nothing more and waits for the runs in progress. */
  async stop(): Promise<void> {
    this.stopped = true;
    const entries = [...this.entries.values()];
    for (const entry of entries) entry.cancelTimer?.();
    await Promise.all(entries.map((entry) => entry.run));
  }

  private async run(key: Key, entry: Entry): Promise<void> {
    if (this.stopped) return;
    entry.dirty = false;
    entry.backoffReset = false;
    let outcome: Outcome;
    try {
      outcome = await this.options.handle(key);
      if (!outcome) entry.failures = 0;
    } catch (error) {
      this.options.onError(key, error);
      if (!entry.backoffReset) entry.backoffMs = this.delayAfter(++entry.failures);
    }
    entry.run = undefined;

    if (this.stopped) return;
    if (entry.backoffMs > 0) this.wake(key, entry, entry.backoffMs);
    else if (entry.dirty) this.add(key);
    else if (outcome) this.wake(key, entry, outcome.againInMs);
    else this.entries.delete(key);
  }

  private wake(key: Key, entry: Entry, delayMs: number): void {
    entry.cancelTimer = this.options.clock.after(delayMs, () => {
      entry.backoffMs = 0;
      this.add(key);
    });
  }

  private delayAfter(failures: number): number {
    const { backoff = DEFAULT_BACKOFF, random = Math.random } = this.options;
    return Math.min(backoff.firstMs * 2 ** (failures - 1), backoff.capMs) * (1 - random() / 4);
  }
}
