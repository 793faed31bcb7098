import type { V1ResourcePool } from "@kubernetes/client-node";
import type { KubeClient } from "../kube/client.ts";
import { isConflict, isNotFound } from "../kube/errors.ts";
import { Informer } from "../kube/informer.ts";
import { NODE } from "../kube/node.ts";
import { controlledBy, type KubeObject } from "../kube/objects.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { DRA_VERSION, type ResourceSlice, SLICE, type SliceDevice } from "./objects.ts";
import { type PlannedSlice, planSlices } from "./pool.ts";

/** Kubelet deleting the slices between a list and a write causes a few 404s or 409s in a row, but not this many. */
const MAX_QUIET_CONFLICTS = 8;

export interface PublisherOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly problems: Problems;
  readonly resource: string;
  readonly driver: string;
  readonly node: string;
  readonly isRegistered: () => boolean;
}

/** Keeps one driver's ResourceSlices for this node, in a pool named after the node. */
export class Publisher {
  /** Whether the slices matched the devices at the end of the last pass. */
  isCurrent = false;
  /** Undefined until the first scan, so that a restart leaves the stored slices alone. */
  private devices?: readonly SliceDevice[];
  /** The highest generation published. It keeps rising after kubelet has deleted the slices. */
  private generation = 0;
  private conflicts = 0;
  private watchError?: string;
  private readonly stopping = new AbortController();
  private readonly queue: WorkQueue<void>;
  private readonly informer: Informer<ResourceSlice, KubeObject>;

  constructor(private readonly options: PublisherOptions) {
    const { client, clock } = options;
    this.queue = new WorkQueue({
      clock,
      handle: () => this.converge(),
      onError: (_, error) => this.failed(error),
    });
    // Kubelet deletes every slice of the node at each start. The watch is only a hint; each pass lists afresh.
    this.informer = new Informer({
      client,
      clock,
      onError: (message) => this.watchFailed(message),
      kind: SLICE,
      fieldSelector: this.selector,
      keep: ({ metadata: { name, uid, resourceVersion } }) => ({ metadata: { name, uid, resourceVersion } }),
      onChange: () => this.queue.add(),
      onListed: () => this.resync(),
      onReconnected: () => this.resync(),
    });
  }

  publish(devices: readonly SliceDevice[]): void {
    if (Bun.deepEquals(devices, this.devices)) return;
    this.devices = devices;
    this.resync();
  }

  resync(): void {
    this.queue.retryNow();
  }

  /** The slices stay, so that a restart disturbs no scheduling. Kubelet removes those of a driver that stays away. */
  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([this.queue.stop(), this.informer.stop()]);
    this.report([]);
  }

  /** Deletes the slices, for a driver that has been removed. */
  async unpublish(): Promise<void> {
    this.devices = [];
    await this.queue.stop();
    await this.converge();
  }

  private get selector(): string {
    return `spec.nodeName=${this.options.node},spec.driver=${this.options.driver}`;
  }

  private async converge(): Promise<Outcome> {
    const { client, driver, node } = this.options;
    const call = { signal: this.stopping.signal };
    if (!this.devices) return undefined;
    const stored = await this.list();
    const planned = planSlices(this.options, this.devices, stored);
    const { pool, writes } = this.writesFor(planned, stored);

    // Kubelet waits a minute before it retries a pod whose driver was not registered yet.
    if (writes.length > 0 && !this.options.isRegistered()) {
      this.isCurrent = false;
      this.report([]);
      return undefined;
    }
    this.generation = Math.max(this.generation, pool.generation);
    let owner: KubeObject | undefined;
    for (const slice of writes) {
      const spec = { driver, nodeName: node, pool, devices: slice.devices };
      if (slice.stored) await client.update(SLICE, { metadata: slice.stored.metadata, spec }, call);
      else {
        owner ??= await client.get(NODE, { name: node }, call);
        if (!owner) throw new Error(`there is no Node named ${node}; is nodeName right?`);
        const metadata = { name: slice.name, ownerReferences: [controlledBy(NODE, owner)] };
        await client.create(SLICE, { metadata, spec }, call);
      }
    }
    for (const { metadata } of stored) {
      if (planned.some(({ name }) => name === metadata.name)) continue;
      await client.delete(SLICE, metadata, { uid: metadata.uid }, call);
    }
    this.conflicts = 0;
    this.isCurrent = true;
    this.report(this.watchError ? [this.watchError] : []);
    return undefined;
  }

  /**
   * A change rewrites every slice with a new generation, and the scheduler ignores the pool until all have it. Where
   * only one of several slices changes, that slice alone is written, as Kubernetes' own publisher does.
   */
  private writesFor(
    planned: readonly PlannedSlice[],
    stored: readonly ResourceSlice[],
  ): { pool: V1ResourcePool; writes: readonly PlannedSlice[] } {
    const generation = Math.max(0, ...stored.map(({ spec }) => spec.pool.generation));
    const pool = { name: this.options.node, generation, resourceSliceCount: planned.length };
    const isComplete = planned.every((slice) => Bun.deepEquals(slice.stored?.spec.pool, pool));
    const changed = planned.filter((slice) => !Bun.deepEquals(slice.stored?.spec.devices, slice.devices));
    if (isComplete && changed.length <= (planned.length > 1 ? 1 : 0)) return { pool, writes: changed };
    return { pool: { ...pool, generation: Math.max(generation, this.generation) + 1 }, writes: planned };
  }

  private async list(): Promise<ResourceSlice[]> {
    const pages = this.options.client.list(SLICE, { fieldSelector: this.selector }, { signal: this.stopping.signal });
    try {
      return (await Array.fromAsync(pages)).flatMap(({ items }) => items);
    } catch (error) {
      if (!isNotFound(error)) throw error;
      throw new Error(
        `this cluster has no DRA: its API server does not serve ${DRA_VERSION}, which takes Kubernetes 1.34`,
      );
    }
  }

  /** Reported even if the slices are right, since kubelet's next deletion of them would go unnoticed. */
  private watchFailed(message: string | undefined): void {
    this.watchError = message;
    this.queue.add();
  }

  private failed(error: unknown): void {
    if (this.stopping.signal.aborted) return;
    if ((isConflict(error) || isNotFound(error)) && ++this.conflicts <= MAX_QUIET_CONFLICTS) return;
    this.isCurrent = false;
    this.report([messageOf(error)]);
  }

  private report(messages: readonly string[]): void {
    this.options.problems.set("slices", this.options.resource, messages);
  }
}
