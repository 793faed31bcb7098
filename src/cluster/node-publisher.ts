import type { KubeClient } from "../kube/client.ts";
import { NODE, type Node } from "../kube/node.ts";
import type { Draft } from "../kube/objects.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { gpuLabelFields } from "./gpu-label-publisher.ts";
import { CONDITION, conditionOf, labelsOf, SUMMARY_ANNOTATION, type Summary } from "./summary.ts";

const FIELD_MANAGER = "devplugd";
/** What reaches every node at once, such as an edited offer, is answered at a random time within this. */
export const SPREAD_MS = 5000;
/** A burst of changes is written once. */
const DELAY_MS = 100;
const MIN_INTERVAL_MS = 1000;
/** A resource that registers again within this time, as after a restart of kubelet, is never reported as missing. */
const REGISTRATION_GRACE_MS = 5000;
const REGISTRATION_POLL_MS = 500;

export interface NodePublisherOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly problems: Problems;
  /** The Node as it is cached. */
  readonly node: () => Node | undefined;
  /** Undefined while there is nothing to say yet. */
  readonly summarise: () => Promise<Summary | undefined>;
  /** Called when it is this node's turn to write. */
  readonly onTurn: (node: Node) => void;
}

/** What an informer need keep of the agent's own Node. */
export function slimNode({ metadata, status }: Node): Node {
  const { name, uid, resourceVersion, labels, annotations } = metadata;
  const summary = annotations?.[SUMMARY_ANNOTATION];
  return {
    metadata: {
      name,
      uid,
      resourceVersion,
      labels,
      annotations: summary ? { [SUMMARY_ANNOTATION]: summary } : {},
      managedFields: gpuLabelFields(metadata),
    },
    status: { conditions: status?.conditions?.filter(({ type }) => type === CONDITION) },
  };
}

/**
 * Keeps the labels, the condition and the summary on the Node, and writes only when they differ. Server-side apply
 * removes what it no longer sets, and so never a label that someone else has set.
 */
export class NodePublisher {
  private readonly queue: WorkQueue<void>;
  private readonly stopping = new AbortController();
  private notBefore = 0;
  private isPending = false;
  private unregisteredSince?: number;
  /** The last write, and the cached version that it was made against. The cache shows it only a moment later. */
  private written?: string;

  constructor(private readonly options: NodePublisherOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 1000, capMs: 60_000 },
      handle: () => this.publish(),
      onError: (_, error) =>
        !this.stopping.signal.aborted && options.problems.set("cluster node", undefined, [messageOf(error)]),
    });
  }

  /** For a change on this node alone. */
  changed(): void {
    if (!this.isPending) this.holdFor(DELAY_MS);
    this.queue.add();
  }

  /** For a change that other nodes see at the same time. */
  changedEverywhere(): void {
    // Drawn anew only after the last wait, so that a run of edits cannot put the write off for ever.
    if (this.notBefore - this.options.clock.now() <= MIN_INTERVAL_MS)
      this.holdFor(DELAY_MS + Math.random() * SPREAD_MS);
    this.queue.retryNow();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.queue.stop();
    this.options.problems.set("cluster node", undefined, []);
  }

  /** Takes all that it has set off the Node. Call it after `stop`. */
  async withdraw(name: string): Promise<void> {
    await this.options.client.applyStatus(NODE, { metadata: { name } }, FIELD_MANAGER, { timeoutMs: 3000 });
  }

  private holdFor(delayMs: number): void {
    this.isPending = true;
    this.notBefore = Math.max(this.notBefore, this.options.clock.now() + delayMs);
  }

  private async publish(): Promise<Outcome> {
    const { clock, client, problems } = this.options;
    if (clock.now() < this.notBefore) return { againInMs: this.notBefore - clock.now() };
    this.isPending = false;
    const summary = await this.options.summarise();
    const node = this.options.node();
    if (!node || !summary) return undefined;
    this.options.onTurn(node);

    // No event tells of a registration, so it is polled for.
    const isRegistered = summary.resources.every(({ registered }) => registered);
    const outcome = isRegistered ? undefined : { againInMs: REGISTRATION_POLL_MS };
    this.unregisteredSince = isRegistered ? undefined : (this.unregisteredSince ?? clock.now());
    if (clock.now() - (this.unregisteredSince ?? -Infinity) < REGISTRATION_GRACE_MS) return outcome;

    const write = JSON.stringify([node.metadata.resourceVersion, summary]);
    if (write !== this.written && !isPublished(summary, node)) {
      this.notBefore = Math.max(this.notBefore, clock.now() + MIN_INTERVAL_MS);
      await client.applyStatus(NODE, draftOf(summary, node), FIELD_MANAGER, { signal: this.stopping.signal });
      this.written = write;
    }
    problems.set("cluster node", undefined, []);
    return outcome;
  }
}

function isPublished(summary: Summary, { metadata: { labels, annotations }, status }: Node): boolean {
  return (
    annotations?.[SUMMARY_ANNOTATION] === JSON.stringify(summary) &&
    Bun.deepMatch(labelsOf(summary), labels ?? {}) &&
    Bun.deepMatch(conditionOf(summary), status?.conditions?.[0] ?? {})
  );
}

function draftOf(summary: Summary, { metadata: { name }, status }: Node): Draft<Node> {
  const [condition, earlier, now] = [conditionOf(summary), status?.conditions?.[0], new Date().toISOString()];
  const lastTransitionTime = earlier?.status === condition.status ? earlier.lastTransitionTime : now;
  return {
    metadata: { name, labels: labelsOf(summary), annotations: { [SUMMARY_ANNOTATION]: JSON.stringify(summary) } },
    status: { conditions: [{ ...condition, lastHeartbeatTime: now, lastTransitionTime }] },
  };
}
