import type { DiscoveredDevice } from "../../../model/discovered.ts";
import type { Cancel } from "../../../runtime/clock.ts";
import { messageOf } from "../../../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../../../runtime/work-queue.ts";
import { type DiscoverCall, NotAHandler } from "./discover.ts";

/** Prevents a busy loop with a handler whose lists are refused, since handlers register again when a stream closes. */
const MIN_CALL_SPACING_MS = 1000;
/** A handler with nothing to report sends nothing, so a call that stays open this long counts as a success. */
const RECOVERY_MS = 30_000;

export interface DiscoverStreamOptions extends Pick<DiscoverCall, "endpoint" | "request" | "clock"> {
  readonly discover: (call: DiscoverCall) => Promise<void>;
  readonly onList: (devices: readonly DiscoveredDevice[]) => void;
  /** Called when the call fails, with the devices of its last list. */
  readonly onLoss: (devices: readonly DiscoveredDevice[]) => void;
}

/** Keeps a Discover call open to one endpoint. */
export class DiscoverStream {
  /** The last list of the open call, or of a drained call that it replaces. */
  devices?: readonly DiscoveredDevice[];
  /** Why the last call failed, until one succeeds. */
  error?: string;
  /** Since when no attempt has connected. Absent if the last one did, even if the call then failed. */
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

  /** Retries a failed call at once, because the handler has registered again. An open call is left alone. */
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
            this.error = undefined;
          });
        },
        onList: (devices) => {
          [this.devices, this.error] = [devices, undefined];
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
    this.error = messageOf(error);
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
