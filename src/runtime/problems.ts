import type { Log } from "./log.ts";

/** Topics are public: `status --json`, `doctor` and the `devplugd_problems` metric show them. */
export type TopicName =
  | "akri"
  | "allocate"
  | "audit" // Kubelet's allocatable devices differ from the list sent.
  | "cdi" // The specs that Allocate replies name.
  | "claims"
  | "cluster" // Writes to the API server, for `cluster`.
  | "config"
  | "configuration"
  | "descriptors"
  | "dra"
  | "eviction"
  | "finalizer"
  | "grants" // The record of the nodes that containers have.
  | "handlers"
  | "handlers-file"
  | "holders"
  | "http"
  | "inotify"
  | "instance"
  | "kubelet"
  | "labels" // The node labels that describe GPUs.
  | "last-good-config"
  | "lease"
  | "offer"
  | "offers-file"
  | "overlap"
  | "presence" // The agent's control socket.
  | "reconcile"
  | "registration"
  | "remembered" // Akri's stored Configurations.
  | "restart"
  | "scan"
  | "size"
  | "slices"
  | "slots"
  | "switch"
  | "systemd"
  | "translation"
  | "watch";

/** A topic may go on to name an object, as in `configuration default/cameras`. */
export type Topic = TopicName | `${TopicName} ${string}`;

export interface Problem {
  /** Absent for a problem of the whole agent. */
  readonly resource?: string;
  readonly topic: Topic;
  readonly message: string;
}

/** The problems that exist right now. Each is logged once, when it first appears. */
export class Problems {
  private readonly byResource = new Map<string | undefined, Map<Topic, readonly string[]>>();
  private readonly subscribers = new Set<() => void>();

  constructor(private readonly log: Log) {}

  subscribe(onChange: () => void): void {
    this.subscribers.add(onChange);
  }

  /** Replaces the messages under a topic. An empty list clears it. */
  set(topic: Topic, resource: string | undefined, messages: readonly string[]): void {
    const topics = this.byResource.get(resource) ?? new Map<Topic, readonly string[]>();
    const known = new Set(topics.get(topic));
    for (const message of messages) if (!known.has(message)) this.log("warn", message, { resource });
    if (messages.length > 0) topics.set(topic, messages);
    else topics.delete(topic);
    if (topics.size > 0) this.byResource.set(resource, topics);
    else this.byResource.delete(resource);
    const isSame = known.size === new Set(messages).size && messages.every((message) => known.has(message));
    for (const onChange of isSame ? [] : this.subscribers) onChange();
  }

  /** Drops every problem of a resource that has been removed. */
  clear(resource: string): void {
    this.byResource.delete(resource);
  }

  /** The problems of one resource, or with undefined those of the whole agent. */
  of(resource: string | undefined): Problem[] {
    const topics = [...(this.byResource.get(resource) ?? [])];
    return topics.flatMap(([topic, messages]) => messages.map((message) => ({ resource, topic, message })));
  }

  list(): Problem[] {
    return [...this.byResource.keys()].flatMap((resource) => this.of(resource));
  }
}
