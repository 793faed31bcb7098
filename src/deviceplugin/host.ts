import type { KubeletView } from "../kubelet/pod-resources.ts";
import type { Resource } from "../model/resource.ts";
import type { Cancel } from "../runtime/clock.ts";
import type { Latest } from "../runtime/latest.ts";

/** All that the reconciler knows of the machine. The simulation supplies its own. */
export interface Host {
  /** Rejects while no kubelet accepts connections. */
  dialKubelet(): Promise<KubeletConnection>;
  kubeletView(): Promise<KubeletView>;
  /** Takes the node-wide lock on the resource, and rejects while another agent has it. */
  openEndpoint(resource: Latest<Resource>, events: EndpointEvents): Promise<Endpoint>;
  /** Hints at the name of a socket that came or went; with no name, anything may have. */
  watchSockets(onChange: (socket: string | undefined) => void): Cancel;
}

/** A connection lasts as long as the kubelet behind it, so it also tells one kubelet from the next. */
export interface KubeletConnection {
  register(resource: Resource, socket: string, signal: AbortSignal): Promise<void>;
  /** Resolves as soon as kubelet announces that it is closing the connection, or has closed it. */
  readonly closed: Promise<void>;
  close(): void;
}

/** One resource's server, and its socket if it has one. */
export interface Endpoint {
  /** The file name last listened on, until `unlisten`. */
  readonly socket: string | undefined;
  isReachable(): boolean;
  /** Replaces the socket, leaving open streams alone. A one-off name is one that kubelet has never seen. */
  listen(name: "stable" | "one-off"): Promise<void>;
  unlisten(): void;
  /** Ends every stream and connection. */
  hangUp(): Promise<void>;
  /** Unlistens, hangs up and gives up the lock. */
  close(): Promise<void>;
}

export interface EndpointEvents {
  /** Kubelet, and not some other client, has called ListAndWatch. */
  streamOpened(): StreamEvents;
  /** A client asked for the options, as kubelet does, but left without listing. */
  leftEarly(): void;
  /** The plugin watcher has turned the plugin down. */
  refused(reason: string): void;
}

export interface StreamEvents {
  listSent(): void;
  ended(): void;
}
