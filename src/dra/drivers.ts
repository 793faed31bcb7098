import { basename } from "node:path";
import { ClaimStore } from "../allocations/claim-store.ts";
import type { Backend, RegistrationStatus } from "../model/backend.ts";
import { deviceIdOf } from "../model/names.ts";
import type { Resource } from "../model/resource.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Watch } from "../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { DraDriver, type DriverContext, type Offer } from "./driver.ts";
import { cdiProblem, RUNTIME_SOCKETS } from "./runtime-check.ts";

/** Each replica is an entry in a slice, which every scheduler keeps in memory. */
const MAX_DRA_DEVICES = 10_000;

export interface DraDriversOptions extends DriverContext {
  readonly runtimeSocket?: string;
  readonly storePathOf: (resource: string) => string;
  /** The node-wide lock on a resource. It gives the way to release it. */
  readonly lock: (resource: string) => Promise<() => void>;
}

/** The DRA face: a driver for each resource that is offered, or that still has prepared claims. */
export class DraDrivers implements Backend {
  private readonly desired = new Map<string, Offer>();
  private readonly actual = new Map<string, { readonly driver: DraDriver; readonly unlock: () => void }>();
  private readonly stores = new Map<string, ClaimStore>();
  private readonly context: DriverContext;
  private readonly queue: WorkQueue<string>;
  private readonly runtimeChecks: WorkQueue<void>;
  private readonly runtimeWatch: Watch;
  private runtimeFault?: string;
  private readonly runtimeAsked = Promise.withResolvers<void>();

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
    // While the runtime does not answer, the last verdict stands.
    this.runtimeChecks = new WorkQueue({
      clock,
      backoff: { firstMs: 100, capMs: 60_000 },
      handle: () => this.checkRuntime().finally(this.runtimeAsked.resolve),
      onError() {},
    });
    this.runtimeWatch = files.watch((_, polled) => polled || this.runtimeChecks.retryNow());
    this.runtimeChecks.add();
  }

  offer(resource: Resource): void {
    this.want(resource.name, { resource });
  }

  offerToHolders(resource: Resource): void {
    this.want(resource.name, { resource, obstacle: `${resource.name} is being moved to the device plugin API` });
  }

  withdraw(name: string): void {
    if (this.desired.delete(name)) this.queue.retryNow(name);
  }

  isServing(name: string): boolean {
    return this.desired.has(name) || this.actual.has(name);
  }

  heldIds(name: string): ReadonlySet<string> {
    return this.storeOf(name).heldIds();
  }

  doubtOver(name: string): string | undefined {
    return this.storeOf(name).problem;
  }

  heldDevices(): Map<string, string> {
    return new Map(
      [...this.stores].flatMap(([name, store]) => [...store.heldIds()].map((id) => [deviceIdOf(id), name])),
    );
  }

  claims(name: string): { namespace: string; name: string; uid: string; replicaIds: string[] }[] {
    return this.storeOf(name)
      .all()
      .map(({ devices, ...claim }) => ({ ...claim, replicaIds: devices.map(({ id }) => id) }));
  }

  registrationStatus(name: string): RegistrationStatus {
    const { registrar, publisher } = this.actual.get(name)?.driver ?? {};
    const { registeredAt, lostAt, socket, backoffMs = 0 } = registrar ?? {};
    const registered = registeredAt !== undefined && !!publisher?.isCurrent && this.runtimeFault === undefined;
    return { registered, since: registeredAt ?? lostAt, socket: socket && basename(socket), backoffMs };
  }

  kubeletChanged(): void {
    for (const { driver } of this.actual.values()) driver.registrar.kubeletChanged();
  }

  async stop(): Promise<void> {
    this.runtimeWatch.close();
    await Promise.all([this.queue.stop(), this.runtimeChecks.stop()]);
    await Promise.all(this.actual.values().map(({ driver, unlock }) => driver.close(false).finally(unlock)));
  }

  private want(name: string, offer: Offer): void {
    this.desired.set(name, offer);
    this.queue.retryNow(name);
  }

  private storeOf(name: string): ClaimStore {
    const store = this.stores.get(name) ?? new ClaimStore(this.options.storePathOf(name));
    this.stores.set(name, store);
    return store;
  }

  private async reconcile(name: string): Promise<Outcome> {
    const { lock, problems, log } = this.options;
    await this.runtimeAsked.promise;
    const running = this.actual.get(name);
    // Pods stay Terminating for as long as the driver of their claim is away.
    if (this.desired.has(name) || (running && this.heldIds(name).size > 0)) {
      if (running) running.driver.serve(this.offerFor(name));
      else {
        const unlock = await lock(name);
        // Another agent may have written the file until now.
        this.stores.delete(name);
        this.actual.set(name, {
          driver: new DraDriver(name, this.offerFor(name), this.storeOf(name), this.context),
          unlock,
        });
      }
      return undefined;
    }
    if (running) {
      running.driver.serve(this.offerFor(name));
      await running.driver.close(true).finally(() => {
        running.unlock();
        this.actual.delete(name);
      });
      log("info", "withdrawn from DRA", { resource: name });
    }
    for (const topic of ["registration", "dra"] as const) problems.set(topic, name, []);
    return undefined;
  }

  private offerFor(name: string): Offer {
    const offer = this.desired.get(name) ?? { obstacle: `${name} is no longer offered` };
    const amount = offer.resource?.slots.size ?? 0;
    const excess =
      amount > MAX_DRA_DEVICES
        ? `it has ${amount} replicas in all, and DRA serves at most ${MAX_DRA_DEVICES}`
        : undefined;
    const fault = this.runtimeFault ?? excess;
    this.options.problems.set("dra", name, fault ? [fault] : []);
    return { ...offer, obstacle: offer.obstacle ?? fault };
  }

  /** A runtime makes its socket anew at each start, which is also when its settings can change. */
  private async checkRuntime(): Promise<Outcome> {
    const { runtimeSocket, cdiDirectory } = this.options;
    const sockets = runtimeSocket ? [runtimeSocket] : RUNTIME_SOCKETS;
    this.runtimeWatch.track((notice) => {
      for (const socket of sockets) notice.path(socket);
    });
    this.runtimeFault = await cdiProblem(sockets, cdiDirectory);
    for (const name of this.desired.keys()) this.queue.add(name);
    return undefined;
  }
}
