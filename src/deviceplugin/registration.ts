import { healthySlotIds, type Resource } from "../model/resource.ts";
import { messageOf } from "../runtime/errors.ts";
import { Latest } from "../runtime/latest.ts";
import type { Outcome } from "../runtime/work-queue.ts";
import type { Endpoint, KubeletConnection, StreamEvents } from "./host.ts";
import { type KubeletLink, type PluginContext, untilStable } from "./kubelet-link.ts";

/** Kubelet takes up to 10 s to dial back. */
const ATTEMPT_LIMIT_MS = 15_000;
/** How long kubelet is given to let go of an earlier stream; past that, another plugin has the name. */
const RELEASE_LIMIT_MS = 1000;
const RELEASE_POLL_MS = 20;
/** Stands in for asking, where the pod-resources API cannot be reached or has no healthy device to show. */
const BLIND_RELEASE_MS = 50;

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
 * One resource's standing with kubelet. Registered means one open stream from kubelet with a list sent, and nothing
 * else does. Every fault has the same cure: hang up, wait until kubelet has let go, and register again.
 */
export class Registration {
  registeredAt?: number;
  lostAt?: number;
  private readonly streams = new Set<StreamEvents>();
  private attempt?: Attempt;
  private fault?: string;
  /** Set while kubelet may still be cleaning up after an earlier stream of this name, perhaps a predecessor's. */
  private lingering?: { since?: number } = {};
  /** The kubelet that has refused the stable socket name. */
  private refusedBy?: KubeletConnection;
  private endpoint!: Endpoint;

  private constructor(
    readonly resource: Latest<Resource>,
    private readonly context: RegistrationContext,
  ) {}

  static async open(resource: Resource, context: RegistrationContext): Promise<Registration> {
    const registration = new Registration(new Latest(resource), context);
    registration.endpoint = await context.host.openEndpoint(registration.resource, {
      streamOpened: () => registration.adoptStream(),
      leftEarly: () => {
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

  /** Kubelet learns the socket and the options once, so a change to those takes a new registration. */
  canServe(wanted: Resource): boolean {
    const served = this.resource.get();
    return (
      served.socket === wanted.socket &&
      served.route === wanted.route &&
      served.checkBeforeStart === wanted.checkBeforeStart &&
      !served.prefer === !wanted.prefer
    );
  }

  fail(fault: string): void {
    this.fault ??= fault;
    if (this.registeredAt !== undefined) this.lostAt = this.context.clock.now();
    this.registeredAt = undefined;
    this.context.wake();
  }

  /** Takes the next step towards being registered. It never waits for kubelet's answer: that wakes it again. */
  async converge(): Promise<Outcome> {
    const { clock, link } = this.context;
    this.noticeFaults();
    if (this.fault !== undefined) throw new Error(await this.recover(this.fault));

    if (link.state.kind === "absent") this.lingering = undefined;
    const idle = this.streams.size === 0 && !this.attempt;
    // Kubelet wipes device-plugins before it listens, so a socket made once it has answered is safe from that.
    if (idle && (this.isDirect ? !link.connection : link.state.kind === "unknown")) return undefined;
    if (idle && (await this.isStillHeld())) return { againInMs: RELEASE_POLL_MS };

    const kubelet = link.connection;
    if (!this.endpoint.isReachable()) {
      const stable = this.isDirect && !(kubelet && kubelet === this.refusedBy);
      await this.endpoint.listen(stable ? "stable" : "one-off");
    }

    if (this.registeredAt !== undefined) return untilStable(clock, this.registeredAt);
    if (!kubelet || this.fault !== undefined) return { againInMs: ATTEMPT_LIMIT_MS };
    this.attempt ??= this.begin(kubelet);
    return { againInMs: this.attempt.deadline - clock.now() };
  }

  close(): Promise<void> {
    this.forgetKubelet();
    return this.endpoint.close();
  }

  private get isDirect(): boolean {
    return this.resource.get().route === "direct";
  }

  /** The faults that no event announces. */
  private noticeFaults(): void {
    const { clock, link } = this.context;
    if (this.attempt && this.attempt.kubelet !== link.connection) this.abandonAttempt();
    if (this.attempt && clock.now() >= this.attempt.deadline) {
      const advice = this.isDirect ? "" : "; is kubelet.rootDir right, and kubelet 1.29 or later?";
      this.fail(`kubelet did not ask for the devices within ${ATTEMPT_LIMIT_MS / 1000} s${advice}`);
    }
    // The plugin watcher drops a plugin whose socket goes; a direct stream needs no socket once it is open.
    if (!this.isDirect && this.endpoint.socket && !this.endpoint.isReachable()) this.fail("its socket was removed");
  }

  private async recover(fault: string): Promise<string> {
    this.fault = undefined;
    this.forgetKubelet();
    this.lingering = {};
    // The plugin watcher never retries a socket that it has seen.
    if (!this.isDirect || this.refusedBy) this.endpoint.unlisten();
    if (this.refusedBy !== this.context.link.connection) this.refusedBy = undefined;
    await this.endpoint.hangUp();
    return fault;
  }

  private forgetKubelet(): void {
    this.abandonAttempt();
    this.streams.clear();
  }

  private abandonAttempt(): void {
    this.attempt?.call.abort();
    this.attempt = undefined;
  }

  /** When a stream ends, kubelet up to 1.36 cuts off whichever plugin has the name by the time it gets round to it. */
  private async isStillHeld(): Promise<boolean> {
    const { clock, host } = this.context;
    if (!this.lingering) return false;
    this.lingering.since ??= clock.now();
    const waitedMs = clock.now() - this.lingering.since;
    const resource = this.resource.get();
    const view = await host.kubeletView().catch(() => undefined);
    const blind = !view || healthySlotIds(resource).length === 0;
    const held = waitedMs < (view?.has(resource.name) ? RELEASE_LIMIT_MS : blind ? BLIND_RELEASE_MS : 0);
    if (!held) this.lingering = undefined;
    return held;
  }

  private begin(kubelet: KubeletConnection): Attempt {
    const attempt = { kubelet, deadline: this.context.clock.now() + ATTEMPT_LIMIT_MS, call: new AbortController() };
    const { socket } = this.endpoint;
    if (this.isDirect && socket && this.streams.size === 0) {
      kubelet.register(this.resource.get(), socket, attempt.call.signal).catch((error: unknown) => {
        // The reply can be lost while the stream arrives, and the stream is what counts.
        if (this.attempt !== attempt || this.streams.size > 0) return;
        if (messageOf(error).includes("already connected")) this.refusedBy = kubelet;
        this.fail(messageOf(error));
      });
    }
    return attempt;
  }

  private adoptStream(): StreamEvents {
    const stream: StreamEvents = {
      listSent: () => {
        if (this.streams.has(stream) && this.fault === undefined) this.succeed();
      },
      ended: () => {
        if (this.streams.has(stream)) this.fail("the stream to kubelet ended");
      },
    };
    this.streams.add(stream);
    // The end of either would make kubelet drop the resource while the other still looked alive.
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
