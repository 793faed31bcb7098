import type { Api } from "./backend.ts";
import type { ContainerEdits, Device } from "./device.ts";
import { deviceIdOf } from "./names.ts";

export const ROUTES = ["direct", "plugin-watcher"] as const;
export type Route = (typeof ROUTES)[number];

/** Kubelet's ID for each replica, and the device behind it. */
export type Slots = ReadonlyMap<string, Device>;

export interface Choice {
  readonly available: readonly string[];
  readonly required: readonly string[];
  readonly size: number;
}

/** One resource at one moment: everything needed to answer kubelet. A change makes a new one. */
export interface Resource {
  readonly name: string;
  /** Default: the device plugin API. */
  readonly api?: Api;
  /** The resource that offers these devices too, and counts their holders together with this one. */
  readonly partOf?: string;
  readonly socket: string;
  readonly route: Route;
  readonly devices: readonly Device[];
  readonly slots: Slots;
  readonly checkBeforeStart: boolean;
  /** Increase it to resend an unchanged list, which makes kubelet rewrite its checkpoint. */
  readonly resendCount?: number;
  /**
   * Takes one entry per slot granted to a container, so a device may recur. A resource that may grant another device in
   * place of one of those must not pick any that it has `lost` to the other API.
   */
  allocate(devices: readonly Device[], lost?: readonly Device[]): ContainerEdits | Promise<ContainerEdits>;
  /** Absent where kubelet's own choice must stand. It must not fail or hang, or the pod is not admitted. */
  readonly prefer?: (choice: Choice) => string[] | Promise<string[]>;
}

export function apiOf({ api = "device-plugin" }: Resource): Api {
  return api;
}

/** A holder keeps its device when `replicas` is lowered past its replica's number. */
export function deviceBehind({ slots, devices }: Resource, replicaId: string): Device | undefined {
  const deviceId = deviceIdOf(replicaId);
  return slots.get(replicaId) ?? devices.find(({ id }) => id === deviceId);
}

export function healthySlotIds(resource: Resource): string[] {
  return [...resource.slots].filter(([, device]) => device.unhealthyReason === undefined).map(([id]) => id);
}
