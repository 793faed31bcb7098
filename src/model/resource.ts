import type { Api } from "./backend.ts";
import type { ContainerEdits, Device } from "./device.ts";
import { deviceIdOf } from "./names.ts";
import type { ReplugPolicy } from "./replug.ts";

export const ROUTES = ["direct", "plugin-watcher"] as const;
export type Route = (typeof ROUTES)[number];

/** The devices by replica ID. Each entry, a slot, is what kubelet counts as one device. */
export type Slots = ReadonlyMap<string, Device>;

/** The arguments of GetPreferredAllocation. */
export interface AllocationRequest {
  readonly available: readonly string[];
  readonly required: readonly string[];
  readonly size: number;
}

/** An immutable snapshot of one extended resource, with everything needed to answer kubelet. */
export interface Resource {
  readonly name: string;
  /** Default: the device plugin API. */
  readonly api?: Api;
  /** For Akri: the Configuration's resource. It offers the same devices, and that is no conflict. */
  readonly partOf?: string;
  readonly socket: string;
  readonly route: Route;
  readonly devices: readonly Device[];
  readonly slots: Slots;
  readonly checkBeforeStart: boolean;
  /** Increase it to resend an unchanged list, which makes kubelet rewrite its checkpoint. */
  readonly resendCount?: number;
  /**
   * Returns what a container needs for these devices. There is one entry per replica, so a device may repeat. Akri may
   * substitute another device, but none of `withheld`, which conflict with another resource.
   */
  allocate(devices: readonly Device[], withheld?: readonly Device[]): ContainerEdits | Promise<ContainerEdits>;
  /** What these devices consist of just now, with their real host paths. Absent if the kernel never renumbers them. */
  readonly edits?: (devices: readonly Device[]) => ContainerEdits;
  /** Goes with `edits`. */
  readonly replug?: ReplugPolicy;
  /** Answers GetPreferredAllocation; absent to leave the choice to kubelet. It must not fail or hang, or the pod is not admitted. */
  readonly prefer?: (choice: AllocationRequest) => string[] | Promise<string[]>;
}

export function apiOf({ api = "device-plugin" }: Resource): Api {
  return api;
}

/** The device of a replica ID. It falls back on the device ID, for a replica that a lower `replicas` has removed. */
export function deviceBehind({ slots, devices }: Resource, replicaId: string): Device | undefined {
  const deviceId = deviceIdOf(replicaId);
  return slots.get(replicaId) ?? devices.find(({ id }) => id === deviceId);
}

export function healthySlotIds(resource: Resource): string[] {
  return [...resource.slots].filter(([, device]) => device.unhealthyReason === undefined).map(([id]) => id);
}

/** Like `deviceBehind`, but undefined for a device that is only listed because it is held, or is flapping. */
export function presentDeviceBehind(resource: Resource, replicaId: string): Device | undefined {
  const device = deviceBehind(resource, replicaId);
  return device?.unhealthyReason === undefined || device.hardware?.length ? device : undefined;
}
