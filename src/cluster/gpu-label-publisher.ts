import type { KubeClient } from "../kube/client.ts";
import { NODE, type Node } from "../kube/node.ts";
import type { Labels, Metadata } from "../kube/objects.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Problems } from "../runtime/problems.ts";
import { some } from "../runtime/text.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { type NodeLabels, TIMESTAMP_LABEL } from "../sources/nvidia/node-labels.ts";

/** These labels have a manager of their own, so that they stay while the driver has not answered yet. */
const FIELD_MANAGER = "devplugd-gpu-labels";
const MIN_INTERVAL_MS = 1000;

export interface GpuLabelPublisherOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly problems: Problems;
  readonly node: () => Node | undefined;
  /** Undefined while the GPUs are not known. */
  readonly gpuLabels: () => Promise<NodeLabels | undefined>;
}

/** What an informer need keep of a Node's `managedFields`. */
export function gpuLabelFields({ managedFields }: Metadata): Metadata["managedFields"] {
  return managedFields?.filter(({ manager }) => manager === FIELD_MANAGER);
}

/** Keeps the labels of GPU Feature Discovery on the Node. One that another has set to another value is left alone. */
export class GpuLabelPublisher {
  private readonly queue: WorkQueue<void>;
  private readonly stopping = new AbortController();
  private notBefore = 0;
  /** The last write, and the cached version that it was made against. The cache shows it only a moment later. */
  private written?: string;

  constructor(private readonly options: GpuLabelPublisherOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 1000, capMs: 60_000 },
      handle: () => this.publish(),
      onError: (_, error) =>
        this.stopping.signal.aborted || options.problems.set("cluster labels", undefined, [messageOf(error)]),
    });
  }

  changed(): void {
    this.queue.add();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.queue.stop();
    for (const topic of ["labels", "cluster labels"] as const) this.options.problems.set(topic, undefined, []);
  }

  /** Takes its labels off the Node. Call it after `stop`. */
  async withdraw(name: string): Promise<void> {
    await this.options.client.applyStatus(NODE, { metadata: { name } }, FIELD_MANAGER, { timeoutMs: 3000 });
  }

  private async publish(): Promise<Outcome> {
    const { client, clock, problems } = this.options;
    if (clock.now() < this.notBefore) return { againInMs: this.notBefore - clock.now() };
    const found = await this.options.gpuLabels();
    const metadata = this.options.node()?.metadata;
    if (!found || !metadata) return undefined;

    const { name, resourceVersion, labels: current = {} } = metadata;
    const { [TIMESTAMP_LABEL]: timestamp, ...own } = ownLabels(metadata);
    const isForeign = (key: string, value: string): boolean => !(key in own) && (current[key] ?? value) !== value;
    const foreign = Object.entries(found.labels).flatMap(([key, value]) => (isForeign(key, value) ? key : []));
    const conflict = `another program has set ${some(foreign)} otherwise; once those are removed, devplugd sets them`;
    problems.set("labels", undefined, [...found.warnings, ...(foreign.length > 0 ? [conflict] : [])]);

    const labels = Object.fromEntries(Object.entries(found.labels).filter(([key]) => !foreign.includes(key)));
    // The timestamp is that of the last change, so that a restart of the agent writes nothing.
    const hasTimestamp = Object.keys(labels).length > 0 && (timestamp !== undefined || !(TIMESTAMP_LABEL in current));
    const write = JSON.stringify([resourceVersion, labels]);
    if (write !== this.written && !(Bun.deepEquals(labels, own) && hasTimestamp === (timestamp !== undefined))) {
      if (hasTimestamp) labels[TIMESTAMP_LABEL] = String(Math.floor(Date.now() / 1000));
      this.notBefore = clock.now() + MIN_INTERVAL_MS;
      await client.applyStatus(NODE, { metadata: { name, labels } }, FIELD_MANAGER, { signal: this.stopping.signal });
      this.written = write;
    }
    problems.set("cluster labels", undefined, []);
    return undefined;
  }
}

function ownLabels(metadata: Metadata): Labels {
  const fields: { "f:metadata"?: { "f:labels"?: object } } = gpuLabelFields(metadata)?.[0]?.fieldsV1 ?? {};
  const owned = fields["f:metadata"]?.["f:labels"] ?? {};
  return Object.fromEntries(Object.entries(metadata.labels ?? {}).filter(([key]) => `f:${key}` in owned));
}
