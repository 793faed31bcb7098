import { healthySlotIds, type Resource } from "../model/resource.ts";
import { messageOf } from "../runtime/errors.ts";
import { Latest } from "../runtime/latest.ts";
import type { Outcome } from "../runtime/work-queue.ts";
import type { Endpoint, KubeletConnection, StreamEvents } from "./host.ts";
import { type KubeletLink, type PluginContext, untilStable } from "./kubelet-link.ts";

/** Kubelet takes up to 10 s to dial back. */
const ATTEMPT_LIMIT_MS = 15_000;
/** The longest wait for kubelet to clean up after an earlier stream. After that, its list is another plugin's. */
const CLEANUP_LIMIT_MS = 1000;
const CLEANUP_POLL_MS = 20;
/** The wait when the cleanup cannot be observed: the pod-resources API is unreachable, or no device is healthy. */
const CLEANUP_WAIT_MS = 50;

export interface RegistrationContext extends PluginContext {
  readonly link: Pick<KubeletLink, "state" | "connection">;
  /** Asks for another pass of `converge`. */
  wake(): void;
  /** `outageMs` is absent the first time. */
  onRegistered(outageMs: number | undefined): void;
}

interface Attempt {
  readonly kubelet: KubeletConnection;
  readonly deadline: number;
  readonly call: AbortController;
}

/**
 * Keeps one resource registered with kubelet. It counts as registered only while kubelet has exactly one ListAndWatch
 * stream open and a list has been sent. After any error it closes the connections, waits until kubelet has cleaned up,
 * and registers again.
 */
export class Registration {
  registeredAt?: number;
  lostAt?: number;
  private readonly streams = new Set<StreamEvents>();
  private attempt?: Attempt;
  private error?: string;
  /** Set while kubelet may still be cleaning up after an earlier stream of this name, perhaps a previous agent's. */
  private pendingCleanup?: { since?: number } = {};
  /** The kubelet that has refused the stable socket name. */
  private refusedBy?: KubeletConnection;
  private endpoint!: Endpoint;
  /** What kubelet is told. It stays the same for as long as the endpoint is open. */
  private readonly announced: Pick<Resource, "socket" | "route" | "checkBeforeStart"> & { prefers: boolean };

  private constructor(
    readonly resource: Latest<Resource>,
    private readonly context: RegistrationContext,
  ) {
    const { socket, route, checkBeforeStart, prefer } = resource.get();
    this.announced = { socket, route, checkBeforeStart, prefers: prefer !== undefined };
  }

  static async open(resource: Resource, context: RegistrationContext): Promise<Registration> {
    const registration = new Registration(new Latest(resource), context);
    registration.endpoint = await context.host.openEndpoint(registration.resource, {
      streamOpened: () => registration.trackStream(),
      closedBeforeList: () => {
        if (registration.attempt && registration.streams.size === 0)
          registration.fail("kubelet hung up before listing");
      },
      refused: (reason) => registration.fail(`kubelet refused the plugin: ${reason}`),
    });
    return registration;
  }

  get socket(): string | undefined {
    return this.endpoint.socket;
  }

  /** Kubelet learns the socket and the options once. A call that it makes needlessly is answered, so only a new one counts. */
  canServe(wanted: Resource): boolean {
    const { announced } = this;
    return (
      announced.socket === wanted.socket &&
      announced.route === wanted.route &&
      (announced.checkBeforeStart || !wanted.checkBeforeStart) &&
      (announced.prefers || !wanted.prefer)
    );
  }

  fail(error: string): void {
    this.error ??= error;
    if (this.registeredAt !== undefined) this.lostAt = this.context.clock.now();
    this.registeredAt = undefined;
    this.context.wake();
  }

  /** Takes the next step towards being registered. It does not wait for kubelet's answer, which calls `wake`. */
  async converge(): Promise<Outcome> {
    const { clock, link } = this.context;
    this.detectErrors();
    if (this.error !== undefined) throw new Error(await this.recover(this.error));

    if (link.state.kind === "absent") this.pendingCleanup = undefined;
    const idle = this.streams.size === 0 && !this.attempt;
    // Kubelet wipes device-plugins before it listens, so a socket made once it has answered is safe from that.
    if (idle && (this.isDirect ? !link.connection : link.state.kind === "unknown")) return undefined;
    if (idle && (await this.isCleanupPending())) return { againInMs: CLEANUP_POLL_MS };

    const kubelet = link.connection;
    if (!this.endpoint.isReachable()) {
      const stable = this.isDirect && !(kubelet && kubelet === this.refusedBy);
      await this.endpoint.listen(stable ? "stable" : "one-off");
    }

    if (this.registeredAt !== undefined) return untilStable(clock, this.registeredAt);
    if (!kubelet || this.error !== undefined) return { againInMs: ATTEMPT_LIMIT_MS };
    this.attempt ??= this.begin(kubelet);
    return { againInMs: this.attempt.deadline - clock.now() };
  }

  close(): Promise<void> {
    this.dropAttemptAndStreams();
    return this.endpoint.close();
  }

  private get isDirect(): boolean {
    return this.resource.get().route === "direct";
  }

  /** Checks for the errors that raise no event. */
  private detectErrors(): void {
    const { clock, link } = this.context;
    if (this.attempt && this.attempt.kubelet !== link.connection) this.abandonAttempt();
    if (this.attempt && clock.now() >= this.attempt.deadline) {
      const advice = this.isDirect ? "" : "; is kubelet.rootDir right, and kubelet 1.29 or later?";
      this.fail(`kubelet did not ask for the devices within ${ATTEMPT_LIMIT_MS / 1000} s${advice}`);
    }
    // The plugin watcher drops a plugin whose socket goes; a direct stream needs no socket once it is open.
    if (!this.isDirect && this.endpoint.socket && !this.endpoint.isReachable()) this.fail("its socket was removed");
  }

  private async recover(error: string): Promise<string> {
    this.error = undefined;
    this.dropAttemptAndStreams();
    this.pendingCleanup = {};
    // The plugin watcher never retries a socket that it has seen.
    if (!this.isDirect || this.refusedBy) this.endpoint.unlisten();
    if (this.refusedBy !== this.context.link.connection) this.refusedBy = undefined;
    await this.endpoint.hangUp();
    return error;
  }

  private dropAttemptAndStreams(): void {
    this.abandonAttempt();
    this.streams.clear();
  }

  private abandonAttempt(): void {
    this.attempt?.call.abort();
    this.attempt = undefined;
  }

  /**
   * Whether kubelet may still be cleaning up after an earlier stream. Up to 1.36 that cleanup disconnects whichever
   * plugin has the resource name at the time, so registering too early loses the new stream.
   */
  private async isCleanupPending(): Promise<boolean> {
    const { clock, host } = this.context;
    if (!this.pendingCleanup) return false;
    this.pendingCleanup.since ??= clock.now();
    const waitedMs = clock.now() - this.pendingCleanup.since;
    const resource = this.resource.get();
    const view = await host.kubeletView().catch(() => undefined);
    const unobservable = !view || healthySlotIds(resource).length === 0;
    const pending = waitedMs < (view?.has(resource.name) ? CLEANUP_LIMIT_MS : unobservable ? CLEANUP_WAIT_MS : 0);
    if (!pending) this.pendingCleanup = undefined;
    return pending;
  }

  private begin(kubelet: KubeletConnection): Attempt {
    const attempt = { kubelet, deadline: this.context.clock.now() + ATTEMPT_LIMIT_MS, call: new AbortController() };
    const { socket } = this.endpoint;
    if (this.isDirect && socket && this.streams.size === 0) {
      kubelet.register(this.resource.get(), socket, attempt.call.signal).catch((error: unknown) => {
        // Ignore the error if kubelet has opened its stream anyway: only the reply was lost.
        if (this.attempt !== attempt || this.streams.size > 0) return;
        if (messageOf(error).includes("already connected")) this.refusedBy = kubelet;
        this.fail(messageOf(error));
      });
    }
    return attempt;
  }

  private trackStream(): StreamEvents {
    const stream: StreamEvents = {
      listSent: () => {
        if (this.streams.has(stream) && this.error === undefined) this.succeed();
      },
      ended: () => {
        if (this.streams.has(stream)) this.fail("the stream to kubelet ended");
      },
    };
    this.streams.add(stream);
    // Kubelet drops the resource when either stream ends, although the other stays open.
    if (this.streams.size > 1) this.fail("kubelet opened a second stream");
    else this.context.wake();
    return stream;
  }

  private succeed(): void {
    const now = this.context.clock.now();
    this.attempt = undefined;
    this.registeredAt = now;
    this.context.onRegistered(this.lostAt === undefined ? undefined : now - this.lostAt);
    this.context.wake();
  }
}
