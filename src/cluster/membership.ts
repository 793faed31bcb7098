import type { KubeClient } from "../kube/client.ts";
import { EventRecorder, type Occurrence } from "../kube/events.ts";
import { Informer } from "../kube/informer.ts";
import { NODE, type Node } from "../kube/node.ts";
import { withoutManagedFields } from "../kube/objects.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { GpuLabelPublisher, type GpuLabelPublisherOptions } from "./gpu-label-publisher.ts";
import { NodePublisher, slimNode } from "./node-publisher.ts";
import { DEVICE_OFFER, type DeviceOffer } from "./objects.ts";
import type { Offers } from "./offers.ts";
import { RejectedPods } from "./rejected-pods.ts";
import type { Summary } from "./summary.ts";

const COMPONENT = "devplugd";

export interface MembershipOptions {
  readonly nodeName: string;
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly offers: Offers;
  /** Has the agent resolve the offers again, and serve the result. */
  readonly onOffersChange: () => void;
  readonly summarise: (offers: Summary["offers"]) => Promise<Summary>;
  readonly gpuLabels: GpuLabelPublisherOptions["gpuLabels"];
  readonly isOurs: (resource: string) => boolean;
}

/** One node's traffic with the API server: its watches, and its writes to its Node. It knows nothing of hardware. */
export class Membership {
  readonly events: EventRecorder;
  readonly publisher: NodePublisher;
  readonly gpuLabels: GpuLabelPublisher;
  readonly rejectedPods: RejectedPods;
  /** These have no host as their source, so that all nodes share one Event for one fault of an offer. */
  private readonly offerEvents: EventRecorder;
  private readonly nodes: Informer<Node>;
  private readonly offers: Informer<DeviceOffer>;
  private reported: ReadonlySet<string> = new Set();
  /** Whether the offers cannot be listed, as when their CRD is missing. The node then reports without them. */
  private isListFailing = false;

  constructor(private readonly options: MembershipOptions) {
    const { nodeName, client, clock, problems, offers } = options;
    this.events = new EventRecorder({ ...options, source: { component: COMPONENT, host: nodeName } });
    this.offerEvents = new EventRecorder({ ...options, source: { component: COMPONENT } });
    this.publisher = new NodePublisher({
      ...options,
      node: () => this.nodes.get(nodeName),
      summarise: async () =>
        offers.generations || this.isListFailing ? options.summarise(offers.generations ?? {}) : undefined,
      onTurn: (node) => this.reportRejections(node),
    });
    this.gpuLabels = new GpuLabelPublisher({ ...options, node: () => this.nodes.get(nodeName) });
    this.rejectedPods = new RejectedPods({ ...options, events: this.events });
    const common = { client, clock, onListed: () => this.updateOffers() };
    this.nodes = new Informer({
      ...common,
      problems,
      kind: NODE,
      fieldSelector: `metadata.name=${nodeName}`,
      keep: slimNode,
      onChange: () => {
        this.updateOffers();
        this.publisher.changed();
        this.gpuLabels.changed();
      },
      onReconnected: () => this.publisher.changedEverywhere(),
    });
    this.offers = new Informer<DeviceOffer>({
      ...common,
      kind: DEVICE_OFFER,
      keep: (offer) => withoutManagedFields({ ...offer, metadata: { ...offer.metadata, annotations: undefined } }),
      onChange: () => this.updateOffers(),
      onError: (message) => {
        problems.set("watch deviceoffers", undefined, message ? [message] : []);
        this.isListFailing = message !== undefined;
        this.publisher.changed();
      },
    });
    this.publisher.changedEverywhere();
  }

  /** Kubelet gives the Events of its Node the name as their UID, so `kubectl describe` shows those too. */
  recordOnNode(occurrence: Occurrence): void {
    const { nodeName: name } = this.options;
    this.events.record(NODE, this.nodes.get(name) ?? { metadata: { name, uid: name } }, occurrence);
  }

  async stop(): Promise<void> {
    const parts = [
      this.publisher,
      this.gpuLabels,
      this.rejectedPods,
      this.nodes,
      this.offers,
      this.events,
      this.offerEvents,
    ];
    await Promise.all(parts.map((part) => part.stop()));
    this.options.problems.set("cluster membership", undefined, []);
  }

  /** Takes all that it has set off the Node. Call it after `stop`. */
  async withdraw(): Promise<void> {
    for (const publisher of [this.gpuLabels, this.publisher]) await publisher.withdraw(this.options.nodeName);
  }

  /** Without the Node's labels and a whole list, it is unknown which offers apply, so those in use stay. */
  private updateOffers(): void {
    const { nodeName, offers, problems, onOffersChange } = this.options;
    const node = this.nodes.get(nodeName);
    const isMissing = this.nodes.synced.get() && !node;
    problems.set("cluster membership", undefined, isMissing ? [`the cluster has no Node named ${nodeName}`] : []);
    if (!node || !this.offers.synced.get() || !offers.update(this.offers.values(), node.metadata.labels)) return;
    this.publisher.changedEverywhere();
    onOffersChange();
  }

  private reportRejections(node: Node): void {
    const { offers, problems } = this.options;
    const { rejections } = offers.selection;
    const ofFiles = problems.of(undefined).filter(({ topic }) => topic === "config");
    const ofLabel = problems.of(undefined).filter(({ topic }) => topic === "offer label");
    const all = [...ofFiles.slice(0, 1), ...ofLabel, ...rejections];
    for (const rejection of all.filter(({ message }) => !this.reported.has(message))) {
      const occurrence = { type: "Warning", reason: "ConfigRejected", message: rejection.message } as const;
      this.events.record(NODE, node, occurrence);
      if ("offer" in rejection)
        this.offerEvents.warn(DEVICE_OFFER, { metadata: rejection.offer }, occurrence.reason, occurrence.message);
    }
    this.reported = new Set(all.map(({ message }) => message));
  }
}
