import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import type { Listener } from "../runtime/unix-socket.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";

/** A kubelet that has just started looks at plugins_registry only once its container runtime is up. */
const ATTEMPT_LIMIT_MS = 15_000;

export interface DriverRegistrationOptions {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly resource: string;
  /** Listens on a path in plugins_registry that kubelet has never seen. */
  readonly listen: () => Promise<Listener>;
  readonly isKubeletUp: () => boolean;
  /** `outageMs` is absent the first time. */
  readonly onRegistered: (outageMs: number | undefined) => void;
}

/**
 * Keeps a driver known to kubelet's plugin watcher. One socket serves the watcher and the driver's own calls. Each
 * attempt has a new one, since the watcher never retries a socket and kubelet redials a known one only after a backoff.
 */
export class DriverRegistration {
  registeredAt?: number;
  lostAt?: number;
  private listener?: Listener;
  private deadline?: number;
  private refusal?: string;
  private readonly queue: WorkQueue<void>;

  constructor(private readonly options: DriverRegistrationOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      handle: () => this.converge(),
      onError: (_, error) => options.problems.set("registration", options.resource, [messageOf(error)]),
    });
    this.check();
  }

  get socket(): string | undefined {
    return this.listener?.path;
  }

  get backoffMs(): number {
    return this.queue.backoffMs();
  }

  check(): void {
    this.queue.add();
  }

  /** Restarts the wait for kubelet. A new kubelet finds the existing socket by itself. */
  kubeletChanged(): void {
    if (!this.options.isKubeletUp()) this.markLost();
    this.deadline = undefined;
    this.queue.retryNow();
  }

  /** Handles kubelet's NotifyRegistrationStatus call. */
  notified(refusal: string | undefined): void {
    const { clock, log, problems, resource, onRegistered } = this.options;
    this.refusal = refusal;
    if (refusal === undefined && this.registeredAt === undefined) {
      this.registeredAt = clock.now();
      const outageMs = this.lostAt === undefined ? undefined : this.registeredAt - this.lostAt;
      problems.set("registration", resource, []);
      log("info", "registered with kubelet as a DRA driver", { resource, outageMs: outageMs && Math.round(outageMs) });
      onRegistered(outageMs);
    }
    this.check();
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    this.listener?.close();
    this.options.problems.set("registration", this.options.resource, []);
  }

  private async converge(): Promise<Outcome> {
    const { clock, listen, isKubeletUp } = this.options;
    const error = this.currentError();
    if (error !== undefined) {
      this.markLost();
      this.listener?.close();
      this.listener = this.deadline = this.refusal = undefined;
      throw new Error(error);
    }
    this.listener ??= await listen();
    if (this.registeredAt !== undefined || !isKubeletUp()) return undefined;
    this.deadline ??= clock.now() + ATTEMPT_LIMIT_MS;
    return { againInMs: this.deadline - clock.now() };
  }

  private currentError(): string | undefined {
    if (this.refusal !== undefined) return `kubelet refused the driver: ${this.refusal}`;
    if (this.listener && !this.listener.isReachable()) return "its socket was removed";
    if (this.registeredAt !== undefined || this.options.clock.now() < (this.deadline ?? Infinity)) return undefined;
    return `kubelet did not take up the driver within ${ATTEMPT_LIMIT_MS / 1000} s; is it 1.34 or later, and kubelet.rootDir right?`;
  }

  private markLost(): void {
    if (this.registeredAt !== undefined) this.lostAt = this.options.clock.now();
    this.registeredAt = undefined;
  }
}
