import type { KubeClient } from "../kube/client.ts";
import type { EventRecorder, Occurrence } from "../kube/events.ts";
import { POD, uidOnNode } from "../kube/pod.ts";
import type { Clock } from "../runtime/clock.ts";
import { CoalescingTimer } from "../runtime/coalescing-timer.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { LOST, RESTORED } from "./device-changes.ts";
import type { LocalNode } from "./local-node.ts";
import { type Holding, holdingsOn } from "./pod-losses.ts";

/** Lets the scan and the holders catch up with each other. */
const DELAY_MS = 50;

export interface PodHealerOptions {
  readonly node: LocalNode;
  readonly client: KubeClient;
  readonly events: EventRecorder;
  readonly clock: Clock;
  readonly log: Log;
}

/** Tells each pod when it loses a device and gets it back, and evicts it if its resource asks for that. */
export class PodHealer {
  /** The holdings that lack a device. The time is counted from when this agent first saw that. */
  private readonly losses = new Map<string, { readonly holding: Holding; readonly since: number }>();
  private readonly timer: CoalescingTimer;
  private readonly evictions: WorkQueue<string>;
  private readonly stopping = new AbortController();

  constructor(private readonly options: PodHealerOptions) {
    this.timer = new CoalescingTimer(options.clock, () => this.compare());
    this.evictions = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 1000, capMs: 30_000 },
      handle: (key) => this.evictIfDue(key),
      onError: (key, error) => this.report(key, this.losses.has(key) ? messageOf(error) : undefined),
    });
  }

  changed(): void {
    this.timer.set(DELAY_MS);
  }

  async stop(): Promise<void> {
    this.timer.close();
    this.stopping.abort();
    await this.evictions.stop();
    for (const key of this.losses.keys()) this.report(key, undefined);
  }

  private compare(): void {
    const holdings = holdingsOn(this.options.node);
    for (const [key, { holding }] of this.losses) {
      if (holdings.get(key)?.loss) continue;
      this.losses.delete(key);
      this.report(key, undefined);
      if (holdings.has(key))
        void this.tell(holding, { ...RESTORED, message: `The pod has its device of ${holding.resource} again` });
    }
    for (const [key, holding] of holdings) {
      if (!holding.loss) continue;
      if (!this.losses.has(key)) {
        this.losses.set(key, { holding, since: this.options.clock.now() });
        void this.tell(holding, { ...LOST, message: `The pod has lost ${holding.loss}` });
      }
      // Each time, since an edit may have set the limit.
      this.evictions.add(key);
    }
  }

  /** `kubectl describe` shows only the Events that have the pod's UID. */
  private async tell({ namespace, name, uid }: Holding, occurrence: Occurrence): Promise<void> {
    const { client, events } = this.options;
    const call = { signal: this.stopping.signal };
    uid ??= (await client.get(POD, { namespace, name }, call).catch(() => undefined))?.metadata.uid;
    events.record(POD, { metadata: { namespace, name, uid } }, occurrence);
  }

  private async evictIfDue(key: string): Promise<Outcome> {
    const { node, client, clock, log, events } = this.options;
    const { holding, since = 0 } = this.losses.get(key) ?? {};
    const seconds = holding && node.inventory.scannerOf(holding.resource)?.servedSpec.evictAfterSeconds;
    if (!holding || seconds === undefined) return void this.report(key, undefined);
    const leftMs = since + seconds * 1000 - clock.now();
    // A timer holds no more than 24 days.
    if (leftMs > 0) return { againInMs: Math.min(leftMs, 86_400_000) };

    const { namespace, name, resource } = holding;
    const call = { signal: this.stopping.signal };
    const pod = await client.get(POD, { namespace, name }, call);
    await node.tracker.refresh();
    const doubt = this.doubtAbout(resource);
    if (doubt) throw new Error(`pod ${namespace}/${name} is not evicted yet, since ${doubt}`);
    const hasEnded =
      !pod || pod.metadata.deletionTimestamp || ["Succeeded", "Failed"].includes(pod.status?.phase ?? "");
    // Evicting a static pod would delete only its mirror.
    const isOther = pod && (holding.uid ?? uidOnNode(pod)) !== pod.metadata.uid;
    if (!hasEnded && !isOther && holdingsOn(node).get(key)?.loss) {
      await client.evict(pod.metadata, call);
      const message = `evicted after ${seconds} s without its device of ${resource}`;
      log("warn", message, { resource, pod: `${namespace}/${name}` });
      events.warn(POD, pod, "Evicted", `The pod was ${message}`);
    }
    return void this.report(key, undefined);
  }

  /** Why the agent cannot be sure that the device is gone, or who holds it. */
  private doubtAbout(resource: string): string | undefined {
    const { tracker, inventory, state } = this.options.node;
    const unread = tracker.podListError ?? tracker.readErrorFor(state.get(resource)?.api ?? "device-plugin", resource);
    const scanner = inventory.scannerOf(resource);
    return unread ?? (scanner ? scanner.doubt : "its resource is no longer served");
  }

  private report(key: string, error: string | undefined): void {
    const [resource, namespace, name] = key.split(" ");
    this.options.node.problems.set(`eviction ${namespace}/${name}`, resource, error ? [error] : []);
  }
}
