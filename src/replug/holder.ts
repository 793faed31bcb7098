import { join } from "node:path";
import type { Allocation } from "../allocations/allocation.ts";
import type { AllocationTracker } from "../allocations/tracker.ts";
import { replyOf } from "../kubelet/checkpoint.ts";
import type { ContainerDetails } from "../kubelet/container-runtime.ts";
import type { KubeletDirectories } from "../kubelet/directories.ts";
import { deviceIdOf } from "../model/names.ts";
import { type ContainerTrouble, describeTrouble } from "../model/replug.ts";
import { deviceBehind, type Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { FileWatcher, Notice, Watch } from "../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { Roots } from "../sources/hardware/sys-device.ts";
import type { NodeState } from "../state/node-state.ts";
import { type FollowInputs, follow } from "./follow.ts";
import { type Grant, type GrantedNode, markChanged, signatureOf } from "./grant.ts";
import { lookAt } from "./host-nodes.ts";
import { QuickFence } from "./quick-fence.ts";
import { type RepairerOptions, type RepairResult, repairContainer } from "./repairer.ts";

/** A container that kubelet is starting may have been created with the nodes from before a replug, so it is polled for. */
const START_POLL_MS = 50;
/** Before any replug, the container is needed only to be ready for one. */
const FIRST_START_POLL_MS = 250;
const START_LIMIT_MS = 10_000;
const BACKOFF = { firstMs: 100, capMs: 60_000 };

export interface HolderContext extends RepairerOptions {
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly kubelet: KubeletDirectories;
  readonly directories: Roots;
  /** A connection of its own, so that a fence never waits for a repair. */
  readonly fencer: RepairerOptions["helper"];
  readonly isTaken: (holder: Holder, ...args: Parameters<FollowInputs["isTaken"]>) => boolean;
  /** Called when a grant may have changed. */
  readonly onGrant: (holder: Holder, nodesChanged: boolean) => void;
}

/** Tells apart the holders of one resource: a container, or a DRA claim with all its containers. */
export function holderKeyOf({ resource, claimUid, podUid, container }: Allocation): string {
  return `${resource} ${claimUid ?? `${podUid} ${container}`}`;
}

/** Follows the hardware of one holder, and keeps its running containers on it. */
export class Holder {
  troubles: readonly ContainerTrouble[] = [];
  /** By container ID, for the current generation. */
  private readonly results = new Map<string, RepairResult>();
  /** By pod and container name, the one that was last found running. */
  private readonly containers = new Map<string, ContainerDetails | undefined>();
  private readonly podUids = new Map<string, string>();
  private readonly queue: WorkQueue<void>;
  private readonly watch: Watch;
  private readonly quickFence: QuickFence;
  /** Counts the quick fences, each of which undoes a repair that is under way. */
  private fences = 0;
  private hasChecked = false;
  private isClosed = false;
  private lastEventAt = -Infinity;

  constructor(
    readonly key: string,
    readonly grant: Grant,
    private readonly context: HolderContext,
  ) {
    const { clock, files } = context;
    this.queue = new WorkQueue({
      clock,
      backoff: BACKOFF,
      handle: () => this.watch.track((notice) => this.reconcile(notice)),
      onError() {},
    });
    this.quickFence = new QuickFence(grant, context.fencer, {
      // On record first, so that an agent that starts after a crash lifts the fence.
      before: (containerId) => {
        markChanged(grant, containerId);
        context.onGrant(this, false);
      },
      after: (containerId) => {
        this.fences++;
        this.results.delete(containerId);
        this.wake();
      },
    });
    this.watch = files.watch((_, polled) => {
      if (!polled) this.lastEventAt = clock.now();
      if (!polled) void this.quickFence.check();
      if (!polled || this.hasMoved) this.wake();
    });
    this.wake();
  }

  get allocations(): Allocation[] {
    return this.context.tracker.of(this.grant.resource).filter((one) => holderKeyOf(one) === this.key);
  }

  wake(): void {
    this.queue.retryNow();
  }

  close(): void {
    this.isClosed = true;
    void this.queue.stop();
    this.watch.close();
  }

  /** Closes, and settles once the containers are fenced off from each node that has gone by now. */
  stop(): Promise<void> {
    this.close();
    return this.quickFence.check();
  }

  private get hasMoved(): boolean {
    return this.grant.generation > 1 || this.grant.changedContainers.length > 0;
  }

  /** Whether each start of a container has to be seen. The number of a virtual device goes to no other. */
  private get followsStarts(): boolean {
    return this.hasMoved || this.grant.nodes.some(({ location }) => location);
  }

  private async reconcile(notice: Notice): Promise<Outcome> {
    const { grant, context } = this;
    const { state, clock, tracker } = context;
    await (this.hasChecked ? this.quickFence.checked : this.quickFence.watch(notice));
    const [first] = this.allocations;
    if (!first) return undefined;
    const resource = state.get(grant.resource)?.wanted;
    grant.onReplug = resource?.replug?.onReplug ?? grant.onReplug;
    const seen = new Map<string, number>();
    const followed = await follow(grant, {
      replicaIds: [...this.byDevice(resource).values()].map(([replicaId = ""]) => replicaId),
      resource,
      group: state
        .all()
        .flatMap(({ name, wanted }) => (wanted && (wanted.partOf ?? name) === grant.group ? wanted : [])),
      replied: replyOf(first).devices,
      async lookAt(node) {
        const found = await lookAt(node, context.directories, notice);
        for (const { hostPath, inode } of found) if (!seen.has(hostPath)) seen.set(hostPath, inode);
        return found;
      },
      isTaken: (...args) => context.isTaken(this, ...args),
    });
    const isHardware = (path: string): boolean =>
      followed.nodes.some(({ hostPath, location }) => location && hostPath === path);
    const inodes = Object.fromEntries(seen.entries().filter(([path]) => isHardware(path)));
    if (!Bun.deepEquals(inodes, grant.inodes)) this.results.clear();
    await this.quickFence.setInodes(inodes);
    const nodesChanged = signatureOf(followed.nodes) !== signatureOf(grant.nodes);
    Object.assign(grant, followed, {
      paths: [...new Set([...grant.paths, ...followed.nodes.map((one) => one.containerPath)])],
    });
    if (nodesChanged) {
      grant.generation++;
      this.results.clear();
      [this.hasChecked, this.lastEventAt] = [false, clock.now()];
    }
    context.onGrant(this, nodesChanged);
    if (grant.generation === 0 || (this.hasChecked && !this.followsStarts)) return undefined;

    // Only kubelet's pod list says which containers use a claim.
    if (first.api === "dra") await tracker.refresh();
    const containers = Map.groupBy(
      this.allocations.filter(({ container }) => container),
      ({ pod, container }) => `${pod} ${container}`,
    );
    const results = await Promise.all(containers.values().map((own) => this.keep(own, resource, inodes, notice)));
    // A stop hangs up on the helper, which is no trouble of the container's.
    if (this.isClosed) return undefined;
    this.report(results.flatMap(({ trouble }) => trouble ?? []));
    context.onGrant(this, false);
    this.hasChecked = true;
    if (!this.followsStarts) return undefined;
    if (results.some(({ isRunning }) => !isRunning) && clock.now() - this.lastEventAt < START_LIMIT_MS)
      return { againInMs: this.hasMoved ? START_POLL_MS : FIRST_START_POLL_MS };
    if (!this.hasMoved) return undefined;
    const isUnknown = first.api === "dra" && tracker.podListError !== undefined;
    if (isUnknown || this.troubles.some(({ state }) => state === "stale" && grant.onReplug !== "none"))
      throw new Error("not repaired yet");
    return undefined;
  }

  /** The holder's replicas, by device. They are sorted as a reply's are, or else in the claim's order. */
  private byDevice(resource: Resource | undefined): Map<string, string[]> {
    const { allocations } = this;
    const ids = [...new Set(allocations.map(({ replicaId }) => replicaId))];
    const deviceOf = (id: string): string => (resource && deviceBehind(resource, id)?.id) ?? deviceIdOf(id);
    return Map.groupBy(allocations[0]?.api === "dra" ? ids : ids.sort(), deviceOf);
  }

  private async keep(
    own: readonly Allocation[],
    resource: Resource | undefined,
    inodes: Grant["inodes"],
    notice: Notice,
  ): Promise<{ isRunning: boolean; trouble?: ContainerTrouble }> {
    const { grant, context } = this;
    const { api, podUid, namespace = "", pod = podUid ?? "", container: name = "" } = own[0] as Allocation;
    const isOwn = (id: string): boolean => own.some(({ replicaId }) => replicaId === id);
    const firstReplicas = [...this.byDevice(resource).values()].flatMap((ids) => (ids.some(isOwn) ? ids : []));
    const ownOf = (nodes: readonly GrantedNode[]): GrantedNode[] =>
      nodes.filter(({ replicaId }) => firstReplicas.includes(replicaId));
    const holder = { resource: grant.resource, namespace, pod, container: name };
    try {
      // Kubelet makes a file here just before each start of the container.
      const uid = podUid ?? this.podUids.get(pod);
      if (uid && this.followsStarts) await notice.entries(join(context.kubelet.pods, uid, "containers", name));
      const running = await context.runtime.findRunning(
        podUid ? { podUid, container: name } : { namespace, pod, container: name },
      );
      const key = `${pod} ${name}`;
      const known = this.containers.get(key);
      const container = running && (known?.id === running.id ? known : await context.runtime.inspect(running.id));
      this.containers.set(key, container);
      this.quickFence.guard(key, container, ownOf(grant.nodes));
      if (!container) return { isRunning: false };
      this.podUids.set(pod, container.podUid);
      let result = this.results.get(container.id);
      if (!result?.isFinal) {
        const { fences } = this;
        result = await repairContainer(
          { container, api, grant, nodes: ownOf(grant.nodes), awaited: ownOf(grant.awaited), inodes },
          context,
        );
        if (fences === this.fences) this.results.set(container.id, result);
      }
      const named = { ...holder, namespace: container.namespace, pod: container.pod };
      return { isRunning: true, trouble: result.trouble && { ...named, ...result.trouble } };
    } catch (error) {
      const reason = `may still have a device file from before a replug: ${messageOf(error)}`;
      return { isRunning: true, trouble: this.hasMoved ? { ...holder, state: "stale", reason } : undefined };
    }
  }

  private report(troubles: readonly ContainerTrouble[]): void {
    const isNew = (trouble: ContainerTrouble): boolean =>
      !this.troubles.some((known) => Bun.deepEquals(known, trouble));
    for (const trouble of troubles.filter(isNew)) {
      if (trouble.state === "stale") this.context.log("warn", describeTrouble(trouble), { resource: trouble.resource });
    }
    this.troubles = troubles;
  }
}
