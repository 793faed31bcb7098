import { ApiError, isConflict, wasRefused } from "../../kube/errors.ts";
import { Indexer } from "../../kube/indexer.ts";
import { Informer } from "../../kube/informer.ts";
import { controllerOf, type Kind, keyOf, type Ref } from "../../kube/objects.ts";
import type { Call } from "../../kube/transport.ts";
import { within } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { AKRI_GROUP, CONFIGURATION, type Configuration } from "../objects.ts";
import { type Context, isStale, ownerQueue } from "./context.ts";
import type { DesiredObject } from "./desired.ts";
import { CONTROLLER_LABEL, type Dependent, type OwnerKey, ownerKeyOf, SERVICE } from "./objects.ts";
import { plan, type Step } from "./plan.ts";

/** How long to wait for the informer to see a write. */
const OBSERVE_TIMEOUT_MS = 2000;

export interface Wanted {
  readonly objects: readonly DesiredObject[];
  /** The Configuration that they come from, which gets the Events about them. */
  readonly configuration?: Configuration;
}

class NameTaken extends Error {}

/** Reconciles the Pods, the Jobs or the Services. Each kind has its own queue, so a failing one delays no other. */
export class Dependents {
  readonly informer: Informer<Dependent>;
  private readonly byOwner = new Indexer<Dependent>((object) => [ownerKeyOf(object) ?? []].flat());
  private readonly expectations = new Map<string, () => void>();
  private readonly queue: WorkQueue<OwnerKey>;

  /** `wantedBy` returns undefined while the desired state is unknown. The owner's objects are then left alone. */
  constructor(
    private readonly context: Context,
    private readonly kind: Kind<Dependent>,
    private readonly wantedBy: (owner: OwnerKey) => Wanted | undefined,
  ) {
    this.queue = ownerQueue(context, kind.plural, (owner) => this.reconcile(owner));
    this.informer = new Informer<Dependent>({
      ...context,
      kind,
      labelSelector: `${CONTROLLER_LABEL}=${AKRI_GROUP}`,
      keep: ({ metadata, status }) => ({
        metadata: { ...metadata, managedFields: undefined },
        status: { phase: status?.phase, startTime: status?.startTime },
      }),
      onChange: (key, current, previous) => {
        for (const owner of this.byOwner.update(key, current, previous)) this.queue.add(owner as OwnerKey);
        this.expectations.get(key)?.();
      },
    });
  }

  /** Reconciles without waiting for a backoff, since the owner's change may have fixed the failure. */
  requeue(owner: OwnerKey): void {
    this.queue.retryNow(owner);
  }

  async stop(): Promise<void> {
    for (const resolve of this.expectations.values()) resolve();
    await Promise.all([this.queue.stop(), this.informer.stop()]);
  }

  private async reconcile(owner: OwnerKey): Promise<Outcome> {
    const wanted = this.wantedBy(owner);
    if (!wanted) return;
    const delays: number[] = [];
    const failures: unknown[] = [];
    for (const step of plan(this.kind, wanted.objects, this.byOwner.members(owner), Date.now())) {
      if (step.do === "wait") {
        delays.push(step.delayMs);
        continue;
      }
      const { metadata } = step.do === "create" ? step.desired : step.object;
      const warn = (reason: string, message: string): void => this.warn(wanted, metadata, reason, message);
      const call = { signal: this.context.signal, onWarning: (message: string) => warn("Questionable", message) };
      try {
        // Requeues after an unseen write: an object created and deleted while the watch was down causes no event.
        if (!(await this.writeAndObserve(metadata, () => this.apply(step, owner, call))))
          delays.push(OBSERVE_TIMEOUT_MS);
      } catch (error) {
        if (isSpecError(error)) warn("Failed", messageOf(error));
        failures.push(error);
      }
    }
    if (failures.length > 0) throw failures[0];
    return delays.length > 0 ? { againInMs: Math.min(...delays) } : undefined;
  }

  /** Writes, and returns whether the informer then saw a change. A stale cache would cause the same write again. */
  private async writeAndObserve(ref: Ref, write: () => Promise<void>): Promise<boolean> {
    const observed = Promise.withResolvers<boolean>();
    this.expectations.set(keyOf(ref), () => observed.resolve(true));
    try {
      await write();
      return await within(this.context.clock, OBSERVE_TIMEOUT_MS, observed.promise, () => false);
    } finally {
      this.expectations.delete(keyOf(ref));
    }
  }

  private apply(step: Exclude<Step, { do: "wait" }>, owner: OwnerKey, call: Call): Promise<void> {
    switch (step.do) {
      case "create":
        return this.create(step.desired, owner, call);
      case "adopt":
        return this.adopt(step.object, step.desired, call);
      case "replace":
        return this.replace(step.object, step.desired, call);
      case "delete":
        return this.delete(step.object, step.cause, call);
    }
  }

  private async create(desired: DesiredObject, owner: OwnerKey, call: Call): Promise<void> {
    const { client } = this.context;
    try {
      this.logWrite("created", await client.create(this.kind, desired, call));
    } catch (error) {
      const holder = isConflict(error) ? await client.get(this.kind, desired.metadata, call) : undefined;
      if (!holder || ownerKeyOf(holder) === owner) throw error;
      throw new NameTaken(`cannot create ${this.kind.kind} ${keyOf(holder.metadata)}: something else has that name`);
    }
  }

  /** Marks an object as made from the present spec. Akri's controller does not record which spec it used. */
  private async adopt(object: Dependent, { metadata: wanted }: DesiredObject, call: Call): Promise<void> {
    const { resourceVersion, annotations, ownerReferences = [] } = object.metadata;
    const metadata = {
      resourceVersion,
      annotations: { ...wanted.annotations, ...annotations },
      ownerReferences: controllerOf(object) ? undefined : [...ownerReferences, ...wanted.ownerReferences],
    };
    this.logWrite("adopted", await this.context.client.mergePatch(this.kind, object.metadata, { metadata }, call));
  }

  private async replace(object: Dependent, desired: DesiredObject, call: Call): Promise<void> {
    if (this.kind === SERVICE && (await this.updateInPlace(object, desired, call))) return;
    // A dry run comes first, so that a working object is never deleted for one that the server would refuse.
    await this.context.client.create(this.kind, desired, { ...call, dryRun: true }).catch((error: unknown) => {
      if (!isBlockedByOldObject(error)) throw error;
    });
    await this.delete(object, "its spec has changed", call);
  }

  /**
   * Updates a Service, which keeps its address. Returns false if the new spec is invalid or changes an
   * immutable field.
   */
  private async updateInPlace({ metadata }: Dependent, desired: DesiredObject, call: Call): Promise<boolean> {
    const annotations = { ...metadata.annotations, ...desired.metadata.annotations };
    const updated = { metadata: { ...metadata, annotations }, spec: desired.spec };
    try {
      this.logWrite("updated", await this.context.client.update(this.kind, updated, call));
      return true;
    } catch (error) {
      if (error instanceof ApiError && error.reason === "Invalid") return false;
      throw error;
    }
  }

  private async delete(object: Dependent, cause: string, call: Call): Promise<void> {
    await this.context.client.delete(this.kind, object.metadata, object.metadata, call);
    this.logWrite("deleted", object, cause);
  }

  private logWrite(verb: string, { metadata }: Dependent, cause?: string): void {
    this.context.log("info", `${verb} ${this.kind.kind} ${keyOf(metadata)}`, { cause });
  }

  /** Replaces the object's name with `*`, so that an error which every Instance shares makes one Event. */
  private warn({ configuration }: Wanted, { name }: Ref, reason: string, message: string): void {
    if (!configuration) return;
    this.context.events.warn(CONFIGURATION, configuration, `${reason}${this.kind.kind}`, message.replaceAll(name, "*"));
  }
}

function isSpecError(error: unknown): boolean {
  return error instanceof NameTaken || (wasRefused(error) && !isStale(error) && error.status !== 429);
}

/** True if a dry run may have failed only because the old object still has the name, or its share of a quota. */
function isBlockedByOldObject(error: unknown): boolean {
  return isConflict(error) || (wasRefused(error) && error.message.includes("exceeded quota"));
}
