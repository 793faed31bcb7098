import type { Allocation } from "../allocations/allocation.ts";
import type { Api } from "../model/backend.ts";
import type { Device } from "../model/device.ts";
import type { ContainerTrouble } from "../model/replug.ts";
import type { Resource, Route } from "../model/resource.ts";
import type { Problem } from "../runtime/problems.ts";

// What `status --json` prints, so keys may be added but never changed.

export interface AgentReport {
  readonly pid: number;
  readonly version: string;
  readonly kubelet: {
    readonly connected: boolean;
    readonly socket: string;
    readonly podResourcesSocket: string;
    /** Why kubelet's pod list cannot be read. The holders then come from its checkpoint and the last list. */
    readonly podResourcesError?: string;
  };
  readonly problems: readonly ProblemReport[];
  readonly resources: readonly ResourceReport[];
  /** The containers that do not have the device that they hold. Absent from release 0.2.0. */
  readonly containers?: readonly ContainerTrouble[];
  /** Absent unless Akri is being served. */
  readonly akri?: readonly ConfigurationReport[];
}

export interface ConfigurationReport {
  readonly namespace: string;
  readonly name: string;
  readonly handler: string;
  readonly shared: boolean;
  readonly instances: readonly string[];
  /** The udev handler's `discoveryDetails`, while they match nothing. Those of other handlers may hold secrets. */
  readonly udevDetails?: string;
}

export type ProblemReport = Omit<Problem, "resource">;

/** `scanning` has no list yet; `idle` has no device, and is set not to register without one. */
export const STATES = ["scanning", "idle", "unregistered", "registered"] as const;

export interface ResourceReport {
  readonly name: string;
  readonly state: (typeof STATES)[number];
  /** When it was registered, or else when it lost its registration. */
  readonly since?: string;
  readonly api: Api;
  readonly route: Route;
  /** The config key that its devices come from, such as `paths`. */
  readonly source?: string;
  /** How the devices were found, where there is more than one way. */
  readonly method?: string;
  readonly socket?: string;
  readonly backoffSeconds: number;
  readonly problems: readonly ProblemReport[];
  readonly devices: readonly DeviceReport[];
  /** With DRA: the name of its driver and DeviceClass, and the claims prepared on this node. */
  readonly driver?: string;
  readonly claims?: readonly ClaimReport[];
}

export interface ClaimReport {
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly replicaIds: readonly string[];
  readonly pods: readonly string[];
}

export interface DeviceReport {
  readonly id: string;
  readonly healthy: boolean;
  readonly reason?: string;
  /** Set where it is unhealthy only because it is held through another resource or node. */
  readonly busy?: boolean;
  /** What kubelet calls its replicas. */
  readonly replicaIds: readonly string[];
  readonly numaNodes: readonly number[];
  readonly attributes: Readonly<Record<string, string>>;
  readonly nodes: readonly { readonly hostPath: string; readonly containerPath: string }[];
  readonly holders: readonly HolderReport[];
}

export interface HolderReport {
  /** The replica ID. */
  readonly id: string;
  readonly namespace: string;
  /** The pod's UID, if its name cannot be found. */
  readonly pod: string;
  readonly container: string;
  readonly claim?: string;
}

export function reportDevices({ devices, slots }: Resource, allocations: readonly Allocation[]): DeviceReport[] {
  const replicas = Map.groupBy(slots.keys(), (id) => slots.get(id));
  const held = Map.groupBy(allocations, ({ deviceId }) => deviceId);
  return devices.map((device: Device) => ({
    id: device.id,
    healthy: device.unhealthyReason === undefined,
    reason: device.unhealthyReason,
    busy: device.busy,
    replicaIds: replicas.get(device) ?? [],
    numaNodes: device.numaNodes,
    attributes: device.attributes,
    nodes: device.nodes.map(({ hostPath, containerPath }) => ({ hostPath, containerPath })),
    holders: (held.get(device.id) ?? []).flatMap(reportHolder),
  }));
}

/** Leaves out a claim that no container uses yet, and a pod that seems to have finished. */
function reportHolder(allocation: Allocation): HolderReport | [] {
  const { replicaId: id, namespace = "", podUid, pod = podUid, container = "", claim, mayHaveEnded } = allocation;
  return pod && !mayHaveEnded ? { id, namespace, pod, container, claim } : [];
}

export function isReady({ state }: Pick<ResourceReport, "state">): boolean {
  return state === "registered" || state === "idle";
}

/** Whether a scan has found nothing. An Akri resource is empty only while all its slots are in use. */
export function lacksDevices({ state, source, devices }: ResourceReport): boolean {
  return devices.length === 0 && state !== "scanning" && source !== "akri";
}
