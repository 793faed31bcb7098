import type { Config, Directories, ResourceSpec } from "../config/config.ts";
import type { KubeClient } from "../kube/client.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Watch } from "../runtime/file-watcher.ts";
import type { Log } from "../runtime/log.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { DeviceChanges } from "./device-changes.ts";
import type { LocalNode } from "./local-node.ts";
import { Membership } from "./membership.ts";
import { offerStoreIn } from "./offer-store.ts";
import { Offers } from "./offers.ts";
import { PodHealer } from "./pod-healer.ts";
import { summarise } from "./summarise.ts";

export interface ClusterServiceOptions {
  readonly node: LocalNode;
  readonly nodeName: string;
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly files: FileWatcher;
  readonly directories: Directories;
  /** Throws if another agent on this node speaks for it. */
  readonly lock: () => Promise<unknown>;
  /** Has the agent call `offeredResources` again, and serve the result. */
  readonly onOffersChange: () => void;
}

interface Running {
  readonly membership: Membership;
  readonly healer: PodHealer;
  readonly devices: DeviceChanges;
}

/** All that `cluster:` turns on. When that key is removed, it takes back what it has put on the Node. */
export class ClusterService {
  private readonly offers: Offers;
  private readonly queue: WorkQueue<void>;
  private readonly poll: Watch;
  private running?: Running;
  /** A membership that has stopped, but whose labels are still on the Node. */
  private leaving?: Membership;
  private isWanted = false;
  private isUninstalling = false;

  constructor(private readonly options: ClusterServiceOptions) {
    const { node, clock, files, directories } = options;
    this.offers = new Offers(offerStoreIn(directories), node.problems);
    this.queue = new WorkQueue({
      clock,
      backoff: { firstMs: 250, capMs: 30_000 },
      handle: () => this.reconcile(),
      onError: (_, error) => node.problems.set("cluster", undefined, [messageOf(error)]),
    });
    node.state.subscribe((name) => this.resourceChanged(name));
    node.tracker.subscribe(() => this.running?.healer.changed());
    node.problems.subscribe(() => this.running?.membership.publisher.changed());
    // This watch names no file, so it runs on the slow poll, and when a hung disk answers again.
    this.poll = files.watch(() => {
      if (this.isWanted && this.offers.isUnknown) options.onOffersChange();
      void this.offers.save();
      this.changed();
    });
  }

  /** It asks the API server nothing, so it works at a boot and while standing by. Calls must not overlap. */
  async offeredResources(config: Config): Promise<readonly ResourceSpec[]> {
    return config.cluster ? this.offers.resolve(config) : [];
  }

  configure({ cluster }: Config): void {
    this.isWanted = cluster !== undefined && !this.isUninstalling;
    this.queue.retryNow();
    this.gpuLabelsChanged();
  }

  /** Call it when anything that the cluster is told may have changed. */
  changed(): void {
    this.running?.membership.publisher.changed();
    this.running?.healer.changed();
  }

  gpuLabelsChanged(): void {
    this.running?.membership.gpuLabels.changed();
  }

  /** Starts to leave for good, and says whether it has. */
  leave(): boolean {
    if (!this.isUninstalling) this.queue.retryNow();
    [this.isWanted, this.isUninstalling] = [false, true];
    return !this.running && !this.leaving;
  }

  async stop(): Promise<void> {
    this.poll.close();
    await this.queue.stop();
    await Promise.all([this.running?.healer.stop(), this.running?.membership.stop()]);
  }

  private async reconcile(): Promise<Outcome> {
    const { node, lock } = this.options;
    if (this.isWanted && !this.running) {
      await lock();
      this.leaving = undefined;
      this.start();
    } else if (!this.isWanted && this.running) {
      const { membership, healer } = this.running;
      [this.running, this.leaving] = [undefined, membership];
      await Promise.all([healer.stop(), membership.stop()]);
    }
    if (this.leaving) {
      await Promise.all([this.offers.forget(), this.leaving.withdraw()]);
      this.leaving = undefined;
    }
    node.problems.set("cluster", undefined, []);
    return undefined;
  }

  private start(): void {
    const { node } = this.options;
    const membership = new Membership({
      ...this.options,
      problems: node.problems,
      offers: this.offers,
      summarise: (offers) => summarise(node, offers),
      gpuLabels: node.gpuLabels,
      isOurs: (resource) => node.state.get(resource) !== undefined,
    });
    const healer = new PodHealer({ ...this.options, events: membership.events });
    this.running = { membership, healer, devices: new DeviceChanges(node) };
    for (const { name } of node.state.all()) this.resourceChanged(name);
  }

  private resourceChanged(name: string): void {
    if (!this.running) return;
    const { membership, devices } = this.running;
    for (const occurrence of devices.of(name)) membership.recordOnNode(occurrence);
    membership.rejectedPods.checkAll();
    this.changed();
  }
}
