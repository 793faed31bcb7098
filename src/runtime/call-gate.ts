import { dirname } from "node:path";
import type { Cancel, Clock } from "./clock.ts";
import { THREAD_POOL_SIZE } from "./thread-pool.ts";

/** Enough to keep a scan quick, and few enough to keep the runtime's thread pool small. */
const CONCURRENCY = 8;
/** While calls are slow, more run at once, so that a queue full of calls that will hang is passed in a few ticks. */
const MAX_CONCURRENCY = 40;
/** Time is counted in ticks, so that a stopped or starved process does not take its own delay for a hung call. */
const TICK_MS = 20;
const SLOW_TICKS = 2;
const DEADLINE_TICKS = 50;
/** A call that answers late, but within this time, shows a slow file system. Calls near it then get twice its time. */
const MAX_LATE_MS = 15_000;
const MAX_SLOW_DIRECTORIES = 100;
/** Half of the thread pool. Each directory may use less than its parent, so that a dead mount leaves room beside it. */
const MAX_UNANSWERED = THREAD_POOL_SIZE / 2;
const LESS_PER_LEVEL = 48;

/** A system call on `path` has not returned, as on a dead NFS mount. Whether the path exists is unknown. */
export class NoAnswerError extends Error {
  constructor(readonly path: string) {
    super(`${path} does not answer`);
  }
}

interface Call {
  readonly path: string;
  readonly start: () => Promise<void>;
  readonly reject: (error: Error) => void;
  ticks: number;
}

/**
 * Runs file system calls so that those that hang delay no others. A call cannot be cancelled, and keeps its thread
 * until the kernel returns. It is first running, then slow, and past its deadline stuck. A call on or below the path
 * of a slow one waits for it, and fails at once when that one is stuck.
 */
export class CallGate {
  private readonly queued = new Set<Call>();
  private readonly running = new Set<Call>();
  private readonly slow = new Set<Call>();
  private readonly stuck = new Set<Call>();
  /** Calls that wait for a slow one. */
  private held: Call[] = [];
  /** The slow and stuck calls, under their own path and each of its ancestors. */
  private readonly unansweredBelow = new Map<string, Set<Call>>();
  private readonly deadlineTicksBelow = new Map<string, number>();
  private readonly listeners = new Set<() => void>();
  private isTicking = false;

  constructor(private readonly clock: Clock) {}

  run<T>(path: string, operation: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const start = async (): Promise<void> => resolve(await operation());
      this.queued.add({ path, start, reject, ticks: 0 });
      this.startQueued();
    });
  }

  /** Calls `listener` whenever a stuck call returns. */
  onRecovery(listener: () => void): Cancel {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  private startQueued(): void {
    for (const call of this.queued) {
      if (this.running.size >= Math.min(CONCURRENCY + this.slow.size, MAX_CONCURRENCY)) return;
      this.queued.delete(call);
      const obstacle = this.unansweredBelow.size > 0 ? this.obstacleTo(call.path) : undefined;
      if (!obstacle) this.start(call);
      else if (this.stuck.has(obstacle)) call.reject(new NoAnswerError(obstacle.path));
      else this.held.push(call);
    }
  }

  /** The unanswered call on this path or above it, or the oldest in a directory that has used its share of threads. */
  private obstacleTo(path: string): Call | undefined {
    for (const [depth, ancestor] of ancestorsOf(path).entries()) {
      const calls = this.unansweredBelow.get(ancestor);
      if (!calls) return undefined;
      const isFull = calls.size >= Math.max(LESS_PER_LEVEL, MAX_UNANSWERED - depth * LESS_PER_LEVEL);
      for (const call of calls) if (isFull || call.path === ancestor) return call;
    }
    return undefined;
  }

  private start(call: Call): void {
    const startedAt = this.clock.now();
    this.running.add(call);
    this.keepTicking();
    call.start().then(
      () => this.finish(call, startedAt),
      (error: Error) => {
        call.reject(error);
        this.finish(call, startedAt);
      },
    );
  }

  private finish(call: Call, startedAt: number): void {
    if (!this.running.delete(call)) {
      this.slow.delete(call);
      for (const ancestor of ancestorsOf(call.path)) {
        const calls = this.unansweredBelow.get(ancestor);
        if (calls?.delete(call) && calls.size === 0) this.unansweredBelow.delete(ancestor);
      }
      this.requeueHeld();
    }
    if (this.stuck.delete(call)) {
      this.extendDeadline(dirname(call.path), this.clock.now() - startedAt);
      for (const listener of [...this.listeners]) listener();
    }
    this.startQueued();
  }

  private extendDeadline(directory: string, tookMs: number): void {
    if (tookMs > MAX_LATE_MS) return;
    if (this.deadlineTicksBelow.size >= MAX_SLOW_DIRECTORIES) this.deadlineTicksBelow.clear();
    this.deadlineTicksBelow.set(directory, (2 * tookMs) / TICK_MS);
  }

  private keepTicking(): void {
    if (this.isTicking || this.running.size + this.slow.size === 0) return;
    this.isTicking = true;
    this.clock.after(TICK_MS, () => {
      this.isTicking = false;
      this.tick();
      this.keepTicking();
    });
  }

  private tick(): void {
    for (const call of this.slow) {
      if (++call.ticks < DEADLINE_TICKS) continue;
      if (ancestorsOf(call.path).some((above) => call.ticks < (this.deadlineTicksBelow.get(above) ?? 0))) continue;
      this.slow.delete(call);
      this.stuck.add(call);
      call.reject(new NoAnswerError(call.path));
      this.requeueHeld();
    }
    for (const call of this.running) {
      if (++call.ticks < SLOW_TICKS) continue;
      this.running.delete(call);
      this.slow.add(call);
      for (const ancestor of ancestorsOf(call.path)) {
        this.unansweredBelow.set(ancestor, (this.unansweredBelow.get(ancestor) ?? new Set()).add(call));
      }
    }
    this.startQueued();
  }

  private requeueHeld(): void {
    for (const call of this.held) this.queued.add(call);
    this.held = [];
  }
}

/** From the root down to the path itself. */
function ancestorsOf(path: string): string[] {
  const parent = dirname(path);
  return parent === path ? [path] : [...ancestorsOf(parent), path];
}
