import type { KubeClient } from "../kube/client.ts";
import { isConflict, isNotFound } from "../kube/errors.ts";
import { Informer } from "../kube/informer.ts";
import { NODE } from "../kube/node.ts";
import { controlledBy, type KubeObject } from "../kube/objects.ts";
import { shorten } from "../model/names.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { DRA_VERSION, type ResourceSlice, SLICE, type SliceDevice } from "./objects.ts";

export const DEVICES_PER_SLICE = 128;
/** Leaves room in a name's 253 characters for the driver and a number. */
const MAX_NODE_PART = 180;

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
  /** Whether the last look found the slices as they should be. */
  isCurrent = false;
  /** Undefined until it is known, so that a restart leaves good slices alone. */
  private devices?: readonly SliceDevice[];
  private generation = 0;
  private watchFault?: string;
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
      onListed: () => this.look(),
      onReconnected: () => this.look(),
    });
  }

  publish(devices: readonly SliceDevice[]): void {
    if (Bun.deepEquals(devices, this.devices)) return;
    this.devices = devices;
    this.look();
  }

  look(): void {
    this.queue.retryNow();
  }

  /** The slices stay, so that a restart disturbs no scheduling. Kubelet removes those of a driver that stays away. */
  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([this.queue.stop(), this.informer.stop()]);
    this.report([]);
  }

  /** For a driver that is not coming back. */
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
    const { signal } = this.stopping;
    if (!this.devices) return undefined;
    const stored = await this.list();
    const wanted = this.split(this.devices);
    this.generation = Math.max(this.generation, ...stored.values().map(({ spec }) => spec.pool.generation));

    if (!this.agree(stored, wanted)) {
      // A pod that reaches kubelet before its driver does is not tried again for a minute.
      if (wanted.size > 0 && !this.options.isRegistered()) {
        this.isCurrent = false;
        this.report([]);
        return undefined;
      }
      // Consumers take the highest generation, and wait until all its slices are there.
      const pool = { name: node, generation: ++this.generation, resourceSliceCount: wanted.size };
      let owner: KubeObject | undefined;
      for (const [name, devices] of wanted) {
        const [known, spec] = [stored.get(name), { driver, nodeName: node, pool, devices }];
        if (known) await client.update(SLICE, { metadata: known.metadata, spec }, { signal });
        else {
          owner ??= await client.get(NODE, { name: node }, { signal });
          if (!owner) throw new Error(`there is no Node named ${node}; is nodeName right?`);
          const metadata = { name, ownerReferences: [controlledBy(NODE, owner)] };
          await client.create(SLICE, { metadata, spec }, { signal });
        }
      }
      for (const [name, { metadata }] of stored) {
        if (!wanted.has(name)) await client.delete(SLICE, metadata, { uid: metadata.uid }, { signal });
      }
    }
    this.isCurrent = true;
    this.report(this.watchFault ? [this.watchFault] : []);
    return undefined;
  }

  private async list(): Promise<Map<string, ResourceSlice>> {
    const pages = this.options.client.list(SLICE, { fieldSelector: this.selector }, { signal: this.stopping.signal });
    try {
      const slices = (await Array.fromAsync(pages)).flatMap(({ items }) => items);
      return new Map(slices.map((slice) => [slice.metadata.name, slice]));
    } catch (error) {
      if (!isNotFound(error)) throw error;
      throw new Error(
        `this cluster has no DRA: its API server does not serve ${DRA_VERSION}, which takes Kubernetes 1.34`,
      );
    }
  }

  /** The names are fixed, so that a create which timed out and landed all the same makes no twin. */
  private split(devices: readonly SliceDevice[]): Map<string, readonly SliceDevice[]> {
    const { node, driver } = this.options;
    const slices = new Map<string, readonly SliceDevice[]>();
    for (let start = 0; start < devices.length; start += DEVICES_PER_SLICE) {
      const name = `${shorten(node, MAX_NODE_PART).replace(".-", "-")}-${driver}-${slices.size}`;
      slices.set(name, devices.slice(start, start + DEVICES_PER_SLICE));
    }
    return slices;
  }

  private agree(stored: ReadonlyMap<string, ResourceSlice>, wanted: ReadonlyMap<string, unknown>): boolean {
    const generation = stored.values().next().value?.spec.pool.generation;
    const pool = { name: this.options.node, generation, resourceSliceCount: wanted.size };
    return (
      stored.size === wanted.size &&
      stored.entries().every(([name, { spec }]) => Bun.deepEquals([spec.pool, spec.devices], [pool, wanted.get(name)]))
    );
  }

  /** A watch that fails alone would leave kubelet's next wipe unseen. */
  private watchFailed(message: string | undefined): void {
    this.watchFault = message;
    this.queue.add();
  }

  private failed(error: unknown): void {
    // Kubelet's wipe got in between the list and the write, and the next pass starts from what is left.
    if (isConflict(error) || isNotFound(error) || this.stopping.signal.aborted) return;
    this.isCurrent = false;
    this.report([messageOf(error)]);
  }

  private report(messages: readonly string[]): void {
    this.options.problems.set("slices", this.options.resource, messages);
  }
}
