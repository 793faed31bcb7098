import { basename } from "node:path";
import { ClaimStore } from "../allocations/claim-store.ts";
import { ContainerRuntime } from "../kubelet/container-runtime.ts";
import type { Backend, RegistrationStatus } from "../model/backend.ts";
import type { Resource } from "../model/resource.ts";
import { draSizeError } from "../model/slots.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Watch } from "../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { DraDriver, type DriverContext, type Offer } from "./driver.ts";
import { cdiProblemIn } from "./runtime-check.ts";

/** How often a driver without the resource's lock checks whether another agent has taken it. */
const LOCK_CHECK_MS = 1000;

export interface DraDriversOptions extends DriverContext {
  readonly runtimeSocket?: string;
  readonly stateDirectoryOf: (resource: string) => string;
  /** Takes a node-wide lock, and resolves to the function that releases it. */
  readonly lock: (name: string) => Promise<() => void>;
  /** Resolves to a message if another agent has the lock. */
  readonly lockedByOtherAgent: (name: string) => Promise<string | undefined>;
}

interface Running {
  readonly driver: DraDriver;
  readonly store: ClaimStore;
  readonly unlock: () => void;
  /** False for a driver that was started only to unprepare claims. */
  readonly ownsResource: boolean;
}

/** The DRA backend. It runs a driver for each resource that is offered, or that still has prepared claims. */
export class DraDrivers implements Backend {
  private readonly desired = new Map<string, Offer>();
  private readonly actual = new Map<string, Running>();
  /** The resources given to `unprepareLeftovers`, until their driver has started. */
  private readonly leftovers = new Set<string>();
  private readonly context: DriverContext;
  private readonly queue: WorkQueue<string>;
  private readonly runtimeChecks: WorkQueue<void>;
  private readonly runtimeWatch: Watch;
  private runtimeError?: string;
  private readonly runtimeChecked = Promise.withResolvers<void>();

  constructor(private readonly options: DraDriversOptions) {
    const { clock, problems, files, onClaimsChange } = options;
    this.context = {
      ...options,
      onClaimsChange: (name) => {
        if (!this.desired.has(name)) this.queue.add(name);
        onClaimsChange(name);
      },
    };
    this.queue = new WorkQueue({
      clock,
      handle: (name) => this.reconcile(name),
      onError: (name, error) => problems.set("registration", name, [messageOf(error)]),
    });
    // While the container runtime does not answer, the result of the last check is kept.
    this.runtimeChecks = new WorkQueue({
      clock,
      backoff: { firstMs: 100, capMs: 60_000 },
      handle: () => this.checkRuntime().finally(this.runtimeChecked.resolve),
      onError() {},
    });
    this.runtimeWatch = files.watch((_, polled) => (polled && !this.runtimeError) || this.runtimeChecks.retryNow());
    this.runtimeChecks.add();
  }

  offer(resource: Resource, holdersOnly = false): void {
    const refusal = holdersOnly ? `${resource.name} is being moved to the device plugin API` : undefined;
    this.desired.set(resource.name, { resource, refusal });
    this.queue.retryNow(resource.name);
  }

  /**
   * Starts a driver that only unprepares the resource's claims. It removes the slices, and stops after the last claim.
   * The resource may be that of another agent which is restarting. So the driver leaves the CDI files alone, does not
   * take the resource's lock, and stops if that agent does.
   */
  unprepareLeftovers(name: string): void {
    if (this.actual.has(name)) return;
    this.leftovers.add(name);
    this.queue.add(name);
  }

  withdraw(name: string): void {
    if (this.desired.delete(name)) this.queue.retryNow(name);
  }

  isServing(name: string): boolean {
    return this.desired.has(name) || this.actual.has(name);
  }

  registrationStatus(name: string): RegistrationStatus {
    const { registration, publisher } = this.actual.get(name)?.driver ?? {};
    const { registeredAt, lostAt, socket, backoffMs = 0 } = registration ?? {};
    const registered = registeredAt !== undefined && !!publisher?.isCurrent && this.runtimeError === undefined;
    return { registered, since: registeredAt ?? lostAt, socket: socket && basename(socket), backoffMs };
  }

  kubeletChanged(): void {
    for (const { driver } of this.actual.values()) driver.registration.kubeletChanged();
  }

  async stop(): Promise<void> {
    this.runtimeWatch.close();
    await Promise.all([this.queue.stop(), this.runtimeChecks.stop()]);
    await Promise.all(this.actual.values().map(({ driver, unlock }) => driver.close(false).finally(unlock)));
  }

  private async reconcile(name: string): Promise<Outcome> {
    const { problems, log, lockedByOtherAgent } = this.options;
    await this.runtimeChecked.promise;
    const running = this.actual.get(name);
    if (!running) {
      if (this.leftovers.has(name) && (await lockedByOtherAgent(name))) this.leftovers.delete(name);
      if (this.desired.has(name) || this.leftovers.has(name)) return this.start(name);
    } else if (!running.ownsResource && (this.desired.has(name) || (await lockedByOtherAgent(name)))) {
      await this.stopDriver(name, running, false);
      return { againInMs: 0 };
    } else {
      running.driver.serve(this.offerFor(name));
      if (this.desired.has(name) || running.store.isUnknown || running.store.all().length > 0) {
        return running.ownsResource ? undefined : { againInMs: LOCK_CHECK_MS };
      }
      await this.stopDriver(name, running, true);
      log("info", "withdrawn from DRA", { resource: name });
    }
    for (const topic of ["registration", "dra"] as const) problems.set(topic, name, []);
    return undefined;
  }

  private async start(name: string): Promise<Outcome> {
    const ownsResource = this.desired.has(name);
    const unlock = await this.options.lock(ownsResource ? name : `${name} leftovers`);
    this.leftovers.delete(name);
    const store = new ClaimStore(this.options.stateDirectoryOf(name));
    await store.load();
    const driver = new DraDriver(name, this.offerFor(name), store, { ...this.context, ownsResource });
    this.actual.set(name, { driver, store, unlock, ownsResource });
    return ownsResource ? undefined : { againInMs: LOCK_CHECK_MS };
  }

  private async stopDriver(name: string, { driver, unlock }: Running, unpublish: boolean): Promise<void> {
    await driver.close(unpublish).finally(() => {
      unlock();
      this.actual.delete(name);
    });
  }

  private offerFor(name: string): Offer {
    const offer = this.desired.get(name) ?? { refusal: `${name} is no longer offered` };
    // The inventory leaves out excess devices, so this refuses only a resource of which not one device fits.
    const error = this.runtimeError ?? draSizeError(offer.resource?.slots.size ?? 0);
    this.options.problems.set("dra", name, error ? [error] : []);
    return { ...offer, refusal: offer.refusal ?? error };
  }

  /** Checks that the container runtime has CDI. It runs again when the runtime restarts and recreates its socket. */
  private async checkRuntime(): Promise<Outcome> {
    const { runtimeSocket, cdiDirectory } = this.options;
    const runtime = new ContainerRuntime(runtimeSocket);
    this.runtimeWatch.track((notice) => {
      for (const socket of runtime.sockets) notice.path(socket);
    });
    this.runtimeError = await cdiProblemIn(await runtime.config(), cdiDirectory);
    for (const name of this.desired.keys()) this.queue.add(name);
    return undefined;
  }
}
