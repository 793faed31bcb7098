import type { DiscoveredDevice } from "../../../model/discovered.ts";
import type { Cancel } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../../../runtime/work-queue.ts";
import { type DiscoverCall, NotAHandler } from "./discover.ts";

/** Handlers register again when a stream closes, so one whose lists are refused could otherwise make this spin. */
const MIN_CALL_SPACING_MS = 1000;
/** A handler with nothing to report sends nothing, so a call that stays open this long counts as a success. */
const RECOVERY_MS = 30_000;

export interface DiscoverStreamOptions extends Pick<DiscoverCall, "endpoint" | "request" | "clock"> {
  readonly discover: (call: DiscoverCall) => Promise<void>;
  readonly onList: (devices: readonly DiscoveredDevice[]) => void;
  /** The call has failed, and nobody vouches for these devices any more. */
  readonly onLoss: (devices: readonly DiscoveredDevice[]) => void;
}

/** Keeps a Discover call open to one endpoint. */
export class DiscoverStream {
  /** The last list of the open call, or of a drained call that it replaces. */
  devices?: readonly DiscoveredDevice[];
  /** Why the last call failed, until one succeeds. */
  fault?: string;
  /** Absent while the last attempt reached a handler, whatever that then said. */
  unreachableSince?: number;
  private connectedAt = Number.NEGATIVE_INFINITY;
  private cancelExpiry?: Cancel;
  private readonly queue: WorkQueue<void>;
  private readonly closing = new AbortController();

  constructor(private readonly options: DiscoverStreamOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: () => this.call(),
      onError: (_, error) => this.closing.signal.aborted || this.fail(error),
    });
    this.queue.add();
  }

  /** For when the handler has registered again. An open call is left alone. */
  renew(): void {
    if (this.unreachableSince !== undefined) this.unreachableSince = this.options.clock.now();
    if (this.options.clock.now() - this.connectedAt >= MIN_CALL_SPACING_MS) this.queue.retryNow();
  }

  close(): void {
    void this.queue.stop();
    this.closing.abort();
    this.stopExpiry();
  }

  private async call(): Promise<Outcome> {
    const { endpoint, request, clock, discover, onList } = this.options;
    const { signal } = this.closing;
    let cancelRecovery = (): void => {};
    this.unreachableSince ??= clock.now();
    try {
      await discover({
        ...{ endpoint, request, clock, signal },
        onConnected: () => {
          [this.connectedAt, this.unreachableSince] = [clock.now(), undefined];
          cancelRecovery = clock.after(RECOVERY_MS, () => {
            this.fault = undefined;
          });
        },
        onList: (devices) => {
          [this.devices, this.fault] = [devices, undefined];
          this.stopExpiry();
          onList(devices);
        },
      });
    } finally {
      cancelRecovery();
    }
    // The handler drained the call, which is no failure. Its last list stays, unless the next calls bring none.
    if (!signal.aborted) this.cancelExpiry ??= clock.after(RECOVERY_MS, () => this.loseDevices());
    return { againInMs: Math.max(0, this.connectedAt + MIN_CALL_SPACING_MS - clock.now()) };
  }

  private fail(error: unknown): void {
    this.fault = messageOf(error);
    if (error instanceof NotAHandler) this.unreachableSince = Number.NEGATIVE_INFINITY;
    this.loseDevices();
  }

  private loseDevices(): void {
    const lost = this.devices ?? [];
    this.devices = undefined;
    this.stopExpiry();
    this.options.onLoss(lost);
  }

  private stopExpiry(): void {
    this.cancelExpiry?.();
    this.cancelExpiry = undefined;
  }
}
