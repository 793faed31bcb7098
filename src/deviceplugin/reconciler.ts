import { KUBELET_SOCKET } from "../kubelet/default-socket.ts";
import type { Backend, RegistrationStatus } from "../model/backend.ts";
import { healthySlotIds, type Resource } from "../model/resource.ts";
import type { Cancel } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { AllocatableCheck } from "./allocatable-check.ts";
import { KubeletLink, type PluginContext } from "./kubelet-link.ts";
import { Registration } from "./registration.ts";

const BACKOFF = { firstMs: 4, capMs: 10_000 };
/** The longest that other resources wait for those that pods hold, after the connection to kubelet is made. */
const HELD_FIRST_MS = 250;

export interface ReconcilerOptions extends PluginContext {
  /** This agent's resources that pods hold, whether or not they have been offered yet. */
  readonly heldResources?: () => readonly string[];
  readonly onRecovered?: (resource: string, outageMs: number) => void;
}

/** The device plugin backend: keeps each offered resource registered. Events only queue a name for `reconcile`. */
export class Reconciler implements Backend {
  private readonly desired = new Map<string, Resource>();
  private readonly actual = new Map<string, Registration>();
  /** The resource of each socket name, so that a socket's file event queues only that resource. */
  private readonly owners = new Map<string | undefined, string>();
  private readonly retiring = new Set<string>();
  private readonly kubeletSubscribers = new Set<() => void>();
  private readonly queue: WorkQueue<string>;
  private readonly link: KubeletLink;
  private readonly allocatableCheck: AllocatableCheck;
  private readonly stopWatching: Cancel;
  /** The resources that wait for the held ones to be registered. */
  private readonly deferred = new Set<string>();
  private warmedUp?: Promise<void>;

  constructor(private readonly options: ReconcilerOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      random: options.random,
      backoff: BACKOFF,
      handle: (name) => this.reconcile(name),
      onError: (name, error) => options.problems.set("registration", name, [messageOf(error)]),
    });
    this.link = new KubeletLink(options, () => this.onKubeletChange());
    this.allocatableCheck = new AllocatableCheck(options, () => this.actual.values());
    this.stopWatching = options.host.watchSockets((socket) => this.onSocketChange(socket));
    this.link.dial();
  }

  /** New devices go straight to the open stream; they never restart a server. */
  offer(offered: Resource, holdersOnly = false): void {
    const resource = holdersOnly ? { ...offered, allocate: refuseWhileMoving } : offered;
    const registration = this.actual.get(resource.name);
    const known = this.desired.has(resource.name);
    this.desired.set(resource.name, resource);
    if (registration?.canServe(resource)) {
      registration.resource.set(resource);
      this.allocatableCheck.soon();
    }
    if (!known || (registration && !registration.canServe(resource))) this.queue.retryNow(resource.name);
  }

  withdraw(name: string): void {
    if (this.desired.delete(name)) this.queue.retryNow(name);
  }

  /** True until a withdrawal is complete. */
  isServing(name: string): boolean {
    return this.desired.has(name) || this.actual.has(name) || this.retiring.has(name);
  }

  /** Sends kubelet the shortest list again, unchanged. Kubelet rewrites its checkpoint for every list. */
  resendList(): void {
    const registered = [...this.desired.values()].filter(({ name }) => this.registrationStatus(name).registered);
    const [shortest] = registered.sort((one, other) => one.slots.size - other.slots.size);
    if (shortest) this.offer({ ...shortest, resendCount: (shortest.resendCount ?? 0) + 1 });
  }

  /** Calls back when the connection to kubelet is made or lost. */
  subscribeToKubelet(onChange: () => void): void {
    this.kubeletSubscribers.add(onChange);
  }

  get kubeletConnected(): boolean {
    return this.link.connection !== undefined;
  }

  registrationStatus(name: string): RegistrationStatus {
    const { registeredAt, lostAt, socket } = this.actual.get(name) ?? {};
    const registered = registeredAt !== undefined;
    return { registered, since: registeredAt ?? lostAt, socket, backoffMs: this.queue.backoffMs(name) };
  }

  /** Runs the code that registers once, unless a kubelet has made it run already. A failure only leaves it cold. */
  warmUp(): Promise<void> {
    this.warmedUp ??= this.options.host.warmUp().catch(() => {});
    return this.warmedUp;
  }

  /** Ends the streams and removes the sockets. */
  async stop(): Promise<void> {
    this.stopWatching();
    await Promise.all([this.queue.stop(), this.allocatableCheck.stop(), this.warmedUp]);
    await Promise.allSettled([...this.actual.values()].map((registration) => registration.close()));
    await this.link.stop();
  }

  private async reconcile(name: string): Promise<Outcome> {
    const outdated = this.actual.get(name);
    const wanted = this.desired.get(name);
    if (outdated && !(wanted && outdated.canServe(wanted))) {
      await this.retire(name, outdated);
      return { againInMs: 0 };
    }
    if (!wanted) {
      for (const topic of ["registration", "audit"] as const) this.options.problems.set(topic, name, []);
      return undefined;
    }
    const againInMs = this.waitForHeldMs(name);
    if (againInMs > 0) {
      this.deferred.add(name);
      return { againInMs };
    }
    const registration = outdated ?? (await this.open(wanted));
    // The desired state may have moved on while the lock was being taken.
    const latest = this.desired.get(name);
    if (!latest || !registration.canServe(latest)) return { againInMs: 0 };
    if (registration.resource.get() !== latest) registration.resource.set(latest);
    const earlier = registration.socket;
    return registration.converge().finally(() => {
      this.owners.delete(earlier);
      if (registration.socket) this.owners.set(registration.socket, name);
    });
  }

  /**
   * How much longer this resource waits for the held ones. A starting kubelet rejects the pods whose devices it does not
   * have yet, and takes the lists one at a time.
   */
  private waitForHeldMs(name: string): number {
    const { state } = this.link;
    const leftMs = state.kind === "connected" ? state.since + HELD_FIRST_MS - this.options.clock.now() : 0;
    const held = leftMs > 0 ? (this.options.heldResources?.() ?? []) : [];
    return held.includes(name) || held.every((one) => this.registrationStatus(one).registered) ? 0 : leftMs;
  }

  private async open(resource: Resource): Promise<Registration> {
    const { name } = resource;
    const { log, problems, onRecovered } = this.options;
    const registration = await Registration.open(resource, {
      ...this.options,
      link: this.link,
      wake: () => this.queue.add(name),
      onRegistered: (outageMs) => {
        problems.set("registration", name, []);
        log("info", "registered with kubelet", {
          resource: name,
          healthy: healthySlotIds(registration.resource.get()).length,
          socket: registration.socket,
          outageMs: outageMs === undefined ? undefined : Math.round(outageMs),
        });
        if (outageMs !== undefined) onRecovered?.(name, outageMs);
        for (const waiting of this.deferred) this.queue.add(waiting);
        this.deferred.clear();
        this.allocatableCheck.soon();
      },
    });
    this.actual.set(name, registration);
    problems.set("registration", name, []);
    return registration;
  }

  private async retire(name: string, registration: Registration): Promise<void> {
    const cause = this.desired.has(name) ? "its socket, route or options changed" : "no longer offered";
    this.actual.delete(name);
    this.owners.delete(registration.socket);
    this.retiring.add(name);
    await registration.close().finally(() => this.retiring.delete(name));
    this.options.log("info", "withdrawn from kubelet", { resource: name, cause });
  }

  /** Queues every resource. A new kubelet also resets their backoff, which the previous one caused. */
  private onKubeletChange(): void {
    for (const onChange of this.kubeletSubscribers) onChange();
    if (this.link.state.kind === "connected") this.warmedUp ??= Promise.resolve();
    else if (this.link.state.kind === "absent") void this.warmUp();
    for (const name of this.desired.keys()) {
      if (this.link.state.kind === "unknown") this.queue.add(name);
      else this.queue.retryNow(name);
    }
  }

  private onSocketChange(socket: string | undefined): void {
    if (socket === undefined || socket === KUBELET_SOCKET) this.link.dial();
    if (socket !== undefined) this.allocatableCheck.soon();
    for (const name of socket === undefined ? this.actual.keys() : [this.owners.get(socket)]) {
      if (name !== undefined) this.queue.add(name);
    }
  }
}

/** A held replica has to stay healthy for its pod, so kubelet may try to pass it on when that pod ends. */
function refuseWhileMoving(): never {
  throw new Error("the resource is being moved to DRA");
}
