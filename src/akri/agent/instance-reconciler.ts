import { isConflict } from "../../kube/errors.ts";
import { controllerOf, refOf } from "../../kube/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Problems } from "../../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { resourceName } from "../names.ts";
import { type Configuration, INSTANCE, type Instance } from "../objects.ts";
import type { Allocator } from "./allocator.ts";
import { type AkriApi, type CommonSpec, commonSpec, involves, matchesSpec } from "./api.ts";
import type { DesiredInstance } from "./desired-instances.ts";

/** The least time between rejoins. The controller removes a node that is not Ready, and the two must not loop. */
const REJOIN_MS = 15_000;

interface Wanted {
  readonly owner: Configuration;
  readonly desired: DesiredInstance;
  readonly allocator: Allocator;
}

/** Whether this node should be in an Instance. While that is unknown, nothing is written. */
export type DesiredState = Wanted | "unwanted" | "unknown";

export interface InstanceReconcilerOptions {
  readonly node: string;
  readonly api: AkriApi;
  readonly clock: Clock;
  readonly problems: Problems;
  readonly actual: (key: string) => Instance | undefined;
  readonly desiredState: (key: string) => DesiredState;
}

interface Membership {
  /** The Instance's UID, set once this node has joined it. */
  uid?: string;
  /**
   * The spec that this node last wrote. Seeing a matching spec does not set it, since the cache may have been stale.
   */
  lastWritten?: CommonSpec;
  rejoinAt: number;
}

/** Creates, joins, updates and leaves Instances, to match this node's devices and reservations. */
export class InstanceReconciler {
  readonly queue: WorkQueue<string>;
  private readonly memberships = new Map<string, Membership>();
  private readonly failing = new Set<string>();
  private stopped = false;

  constructor(private readonly options: InstanceReconcilerOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      handle: async (key) => {
        const outcome = await this.reconcile(key);
        this.report(key, []);
        return outcome;
      },
      // A conflict means that the cache was stale, so it is retried without a report.
      onError: (key, error) => isConflict(error) || this.stopped || this.report(key, [messageOf(error)]),
    });
  }

  retryFailures(): void {
    for (const key of this.failing) this.queue.retryNow(key);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    for (const key of this.failing) this.report(key, []);
    await this.queue.stop();
  }

  private async reconcile(key: string): Promise<Outcome> {
    const { node, api } = this.options;
    const [actual, desiredState] = [this.options.actual(key), this.options.desiredState(key)];
    // An Instance that is terminating, or has an earlier Configuration as owner, must be gone before it is recreated.
    if (actual?.metadata.deletionTimestamp) await api.setFinalizer(INSTANCE, actual, false);
    else if (desiredState === "unknown") return;
    else if (desiredState !== "unwanted" && !(actual && hasOtherOwner(actual, desiredState.owner)))
      return this.ensureJoined(key, desiredState, actual);
    else if (actual && involves(node, actual)) await api.leave(actual);
    this.memberships.delete(key);
  }

  private async ensureJoined(key: string, wanted: Wanted, actual: Instance | undefined): Promise<Outcome> {
    const { node, api, clock } = this.options;
    const { owner, desired, allocator } = wanted;
    const common = commonSpec(owner.metadata.name, desired);
    const nodes = actual?.spec.nodes ?? [];
    const others = nodes.filter((other) => other !== node);
    if (!desired.shared && !nodes.includes(node) && others.length > 0) {
      throw new Error(`a device on ${others[0]} has the same Instance name, so this one gets no Instance or broker`);
    }

    const known = this.memberships.get(key);
    const membership: Membership = known && known.uid === actual?.metadata.uid ? known : { rejoinAt: 0 };
    this.memberships.set(key, membership);
    if (membership.uid && !nodes.includes(node)) {
      if (clock.now() < membership.rejoinAt) return { againInMs: membership.rejoinAt - clock.now() };
      membership.rejoinAt = clock.now() + REJOIN_MS;
    }
    // Nodes may see different properties of a shared device. Each writes its version once and the last write wins, so
    // they do not overwrite each other forever. A node writes again when its own version changes.
    const alreadyWritten = others.length > 0 && Bun.deepEquals(membership.lastWritten, common);
    let instance = actual;
    if (
      !instance ||
      !nodes.includes(node) ||
      !controllerOf(instance) ||
      !(alreadyWritten || matchesSpec(instance, common))
    ) {
      membership.lastWritten = undefined;
      instance = await api.join(owner, desired.name, common, actual);
      membership.lastWritten = common;
    }
    membership.uid = instance.metadata.uid;

    if (instance.metadata.deletionTimestamp) return;
    await allocator.record(instance);
    await api.setFinalizer(INSTANCE, instance, true);
  }

  private report(key: string, messages: readonly string[]): void {
    if (messages.length > 0) this.failing.add(key);
    else if (!this.failing.delete(key)) return;
    this.options.problems.set("instance", resourceName(refOf(key).name), messages);
  }
}

function hasOtherOwner(instance: Instance, { metadata: { uid } }: Configuration): boolean {
  return (controllerOf(instance)?.uid ?? uid) !== uid;
}
