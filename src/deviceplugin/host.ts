import type { KubeletView } from "../kubelet/pod-resources.ts";
import type { Resource } from "../model/resource.ts";
import type { Cancel } from "../runtime/clock.ts";
import type { Latest } from "../runtime/latest.ts";

/** The reconciler's only access to sockets and kubelet, so that the simulation can replace them. */
export interface Host {
  /** Rejects while no kubelet accepts connections. */
  dialKubelet(): Promise<KubeletConnection>;
  /** Runs the code of a registration once, without kubelet. */
  warmUp(): Promise<void>;
  kubeletView(): Promise<KubeletView>;
  /** Takes the node-wide lock on the resource, and rejects while another agent has it. */
  openEndpoint(resource: Latest<Resource>, events: EndpointEvents): Promise<Endpoint>;
  /** Reports the name of a socket that was created or removed, or no name if any may have changed. */
  watchSockets(onChange: (socket: string | undefined) => void): Cancel;
}

/** A connection to one kubelet process. It never redials, so it also identifies that process. */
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
  /** Removes the socket, closes the connections and releases the lock. */
  close(): Promise<void>;
}

export interface EndpointEvents {
  /** Kubelet, and not some other client, has called ListAndWatch. */
  streamOpened(): StreamEvents;
  /** A client asked for the options, as kubelet does, but left without listing. */
  closedBeforeList(): void;
  /** The plugin watcher has rejected the plugin. */
  refused(reason: string): void;
}

export interface StreamEvents {
  listSent(): void;
  ended(): void;
}
