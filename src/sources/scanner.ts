import { join } from "node:path";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Notice, Watch } from "../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";

/** A scan that takes longer is reported as hung. */
const DEADLINE_MS = 60_000;
/** The longest that a file event waits after a scan. */
const MAX_REST_MS = 500;

/** Anything that finds devices: a native source or a discovery handler. */
export interface Scannable<T> {
  /**
   * Returns everything there is, or undefined while that is not known yet. Undefined, a throw and a timeout all remove
   * no device. It runs again when a file given to `notice` changes, and on a slow poll. If `changed` is given,
   * those directory entries are all that has come or gone since the last scan.
   */
  scan(notice: Notice, changed?: ReadonlySet<string>): T | undefined | Promise<T | undefined>;
  close?(): void;
}

export interface ScannerOptions<T> {
  readonly clock: Clock;
  readonly files: FileWatcher;
  /** If this throws, the scan counts as failed. */
  readonly onResult: (result: T, seconds: number) => void;
  readonly onError: (message: string) => void;
}

/**
 * Keeps one `Scannable` scanned: when its files change, on request, and with backoff after a failure. It never starts a
 * second scan while one hangs. Each has its own queue, so a slow source delays no other.
 */
export class Scanner<T> {
  private readonly queue: WorkQueue<void>;
  private readonly watch: Watch;
  private readonly target: Scannable<T>;
  private readonly restTimer: CoalescingTimer;
  /** File events before this time wait for `restTimer`. */
  private restsUntil = 0;
  /** The entries that file events have named since the last good scan began. Absent if anything may have changed. */
  private changed?: Set<string>;
  private scanning = false;
  private hadEventDuringScan = false;
  private closed = false;

  /** `open` gets a function that asks for a scan, for changes that no file shows. The constructor throws if it does. */
  constructor(
    open: (rescan: () => void) => Scannable<T>,
    private readonly options: ScannerOptions<T>,
  ) {
    this.queue = new WorkQueue({
      clock: options.clock,
      handle: () => this.scan(),
      onError: (_, error) => this.closed || options.onError(messageOf(error)),
    });
    try {
      this.target = open(() => this.rescan());
    } catch (error) {
      void this.queue.stop();
      throw error;
    }
    this.restTimer = new CoalescingTimer(options.clock, () => {
      this.restsUntil = 0;
      this.queueScan();
    });
    this.watch = options.files.watch((change) => {
      if (change) this.changed?.add(join(change.directory, change.name));
      else this.changed = undefined;
      this.onFileEvent();
    });
    this.rescan();
  }

  rescan(): void {
    this.changed = undefined;
    this.queueScan();
  }

  /** Does not wait for a running scan, which may be stuck in a driver. Its result is dropped. */
  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.restTimer.close();
    this.watch.close();
    this.target.close?.();
  }

  /** During a scan it keeps the backoff, or a source that asks for a scan and then throws would spin. */
  private queueScan(): void {
    if (this.scanning) this.queue.add();
    else this.queue.retryNow();
  }

  /**
   * A lone event is scanned at once. Events during a scan or just after it wait for as long as it took, and then share
   * one scan. So a burst costs a few scans, and not one for each event.
   */
  private onFileEvent(): void {
    const restMs = this.restsUntil - this.options.clock.now();
    if (this.scanning) this.hadEventDuringScan = true;
    else if (restMs > 0) {
      this.restsUntil = Infinity;
      this.restTimer.set(restMs);
    } else this.queueScan();
  }

  private async scan(): Promise<Outcome> {
    const { clock, onResult, onError } = this.options;
    const start = clock.now();
    const cancelDeadline = clock.after(DEADLINE_MS, () => {
      if (!this.closed) onError(`the scan has not finished in ${DEADLINE_MS / 1000} s`);
    });
    const { changed } = this;
    [this.scanning, this.hadEventDuringScan, this.changed] = [true, false, new Set()];
    try {
      const result = await this.watch.track((notice) => this.target.scan(notice, changed));
      if (result === undefined) this.changed = undefined;
      else if (!this.closed) onResult(result, (clock.now() - start) / 1000);
    } catch (error) {
      this.changed = undefined;
      throw error;
    } finally {
      const end = clock.now();
      this.restsUntil = Math.max(this.restsUntil, end + Math.min(end - start, MAX_REST_MS));
      this.scanning = false;
      cancelDeadline();
      if (this.hadEventDuringScan && !this.closed) this.onFileEvent();
    }
    return undefined;
  }
}
