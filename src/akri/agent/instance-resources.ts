import type { Links } from "../../kubelet/links.ts";
import { withDistinctPaths } from "../../model/container-paths.ts";
import { type ContainerEdits, type Device, NO_EDITS } from "../../model/device.ts";
import { defaultSocketName } from "../../model/names.ts";
import type { Choice, Resource, Route } from "../../model/resource.ts";
import { type Clock, within } from "../../runtime/clock.ts";
import { resourceName, slotName } from "../names.ts";
import { type Allocator, refusalOf } from "./allocator.ts";
import type { DesiredInstance } from "./desired-instances.ts";
import type { Reservations } from "./reservations.ts";
import { firstFree } from "./slots.ts";

/** Kubelet sets no deadline on GetPreferredAllocation, and admits no other pod meanwhile. */
const PREFER_LIMIT_MS = 4000;

export interface InstanceResourcesOptions {
  readonly clock: Clock;
  readonly configuration: string;
  readonly allocator: Allocator;
  readonly reservations: Reservations;
  readonly links: Links;
  readonly route: () => Route;
  /** Called after each attempt to allocate, whatever came of it, with the Instances that it may have touched. */
  readonly onReservations: (instances: readonly string[]) => void;
  /** Undefined means that the resource is no longer offered. */
  readonly onChange: (name: string, resource: Resource | undefined) => void;
  /** Waits a moment for kubelet to take in a longer list. */
  readonly untilListed: (resource: Resource) => Promise<void>;
}

/** One Configuration's resources, as kubelet is to see them: one for each Instance, and one for them all. */
export class InstanceResources {
  readonly offered = new Map<string, Resource>();
  private desired: ReadonlyMap<string, DesiredInstance> = new Map();
  private linkErrors: ReadonlyMap<string, string | undefined> = new Map();
  private pooled = false;
  /** The pool's ID for the next free slot of each Instance. It stays put, since kubelet may be about to ask for it. */
  private freeIds = new Map<string, string>();

  constructor(private readonly options: InstanceResourcesOptions) {}

  /** `pooled` is false where the Configuration's own resource name belongs to another. */
  set(desired: ReadonlyMap<string, DesiredInstance>, pooled: boolean): void {
    const devices = Array.from(desired.values(), (one) => toDevice(one.name, one));
    this.linkErrors = new Map(
      this.options.links.update(devices).map(({ id, unhealthyReason }) => [id, unhealthyReason]),
    );
    const names = new Set([...this.desired.keys(), ...desired.keys()]);
    [this.desired, this.pooled] = [desired, pooled];
    this.refresh([...names]);
  }

  /** For when the slots of these Instances have changed hands. */
  refresh(instances: readonly string[]): void {
    for (const name of instances) {
      const desired = this.desired.get(name);
      this.publish(name, desired && this.slotsOf(desired), (ids) => this.allocateSlots(name, ids));
    }
    const pool = this.pooled && this.desired.size > 0 ? this.pool() : undefined;
    this.publish(this.options.configuration, pool, (ids, lost) => this.allocateFromPool(ids, lost));
  }

  /** Sends kubelet one of the lists again, unchanged. */
  resend(): void {
    const [resource] = this.offered.values();
    if (!resource) return;
    const again = { ...resource, resendCount: (resource.resendCount ?? 0) + 1 };
    this.offered.set(again.name, again);
    this.options.onChange(again.name, again);
  }

  hasLinkErrors(): boolean {
    return this.linkErrors.values().some((error) => error !== undefined);
  }

  /** The Instance that a free ID of the pool stands for. */
  instanceOfFreeId(deviceId: string): DesiredInstance | undefined {
    return this.desired.values().find(({ name }) => this.freeIds.get(name) === deviceId);
  }

  withdraw(): void {
    for (const name of this.offered.keys()) this.options.onChange(name, undefined);
    this.offered.clear();
    this.desired = new Map();
  }

  private slotsOf(desired: DesiredInstance): Device[] {
    return Array.from(this.options.allocator.statesOf(desired), ([slot, state]) => {
      const [broken, refusal] = [this.linkErrors.get(desired.name), refusalOf(state)];
      // It is a real fault if another node has a slot that a pod here still holds.
      const elsewhere = state.kind === "ours" || (state.kind === "taken" && !this.options.reservations.on(slot));
      const busy = !broken && refusal !== undefined && elsewhere;
      return { ...toDevice(slot, desired), unhealthyReason: broken ?? refusal, ...(busy && { busy }) };
    });
  }

  /** The IDs that this node holds, and one more for each Instance that has room. */
  private pool(): Device[] {
    const { allocator, reservations, configuration } = this.options;
    const reservedIds = new Set(reservations.all().map(({ deviceId }) => deviceId));
    const usable = [...this.desired.values()].filter(({ name }) => this.linkErrors.get(name) === undefined);
    const devices: Device[] = [];
    const withFreeSlot = usable.filter((desired) => {
      const states = allocator.statesOf(desired);
      for (const state of states.values()) {
        if (state.kind === "ours" && state.reservation.deviceId)
          devices.push(toDevice(state.reservation.deviceId, desired));
      }
      return firstFree(states) !== undefined;
    });

    const kept = new Map(withFreeSlot.map(({ name }) => [name, this.freeIds.get(name)]));
    const used = new Set([...reservedIds, ...kept.values()]);
    let next = 0;
    this.freeIds = new Map();
    for (const desired of withFreeSlot) {
      let id = kept.get(desired.name);
      if (id === undefined || reservedIds.has(id)) {
        while (used.has(slotName(configuration, next))) next++;
        id = slotName(configuration, next++);
      }
      this.freeIds.set(desired.name, id);
      devices.push(toDevice(id, desired));
    }
    return devices;
  }

  /**
   * Reserves the slots that it prefers. Allocate must grant exactly the IDs that kubelet names, so this is the last
   * moment to switch to another slot if another node takes one. Without an Allocate, the reservation expires like any
   * other. Never fails: if nothing can be reserved in time, Allocate tries again and reports the cause.
   */
  private async preferSlots(desired: DesiredInstance, { available, required, size }: Choice): Promise<string[]> {
    const { allocator, clock, onReservations } = this.options;
    const candidates = available.filter((slot) => !required.includes(slot));
    const count = Math.max(0, size - required.length);
    const reserving = allocator.reserveBest(desired, candidates, count).finally(() => onReservations([desired.name]));
    const reserved = await within(clock, PREFER_LIMIT_MS, reserving, () => []).catch(() => []);
    const chosen = reserved.length > 0 ? reserved : allocator.bestSlots(allocator.statesOf(desired), candidates, count);
    return [...required, ...chosen];
  }

  private async allocateSlots(name: string, slots: readonly string[]): Promise<ContainerEdits> {
    try {
      await this.options.allocator.grantSlots(this.present(name), slots);
      return this.editsFor([name]);
    } finally {
      this.options.onReservations([name]);
    }
  }

  private async allocateFromPool(ids: readonly string[], lost: readonly Device[]): Promise<ContainerEdits> {
    const { allocator, reservations, onReservations, untilListed, configuration } = this.options;
    const touched = new Set<string>();
    const granted: string[] = [];
    const conflicting = new Set(lost.map(({ attributes }) => attributes.instance));
    try {
      for (const id of ids) {
        const meant =
          reservations.all().find(({ deviceId }) => deviceId === id)?.instance ?? this.instanceOfFreeId(id)?.name;
        if (meant !== undefined) touched.add(meant);
        // If another node has just filled that Instance, any other serves the pod better than a rejection.
        const rank = ({ name }: DesiredInstance): number => (name === meant ? 0 : granted.includes(name) ? 2 : 1);
        const candidates = [...this.desired.values()].filter(
          ({ name }) => this.linkErrors.get(name) === undefined && (name === meant || !conflicting.has(name)),
        );
        candidates.sort((one, other) => rank(one) - rank(other));
        granted.push((await allocator.grantAny(candidates, id)).name);
      }
    } finally {
      onReservations([...touched.union(new Set(granted))]);
    }
    // Kubelet may admit the next pod straight after this reply, and needs the ID that has just been added for it.
    const pool = this.offered.get(resourceName(configuration));
    if (pool && granted.some((name) => this.freeIds.has(name))) await untilListed(pool);
    return this.editsFor(granted);
  }

  /** From the devices as they are now, which after a replug is not as they were listed. */
  private editsFor(instances: readonly string[]): ContainerEdits {
    const granted = [...new Set(instances)].map((name) => this.present(name));
    const env = granted.flatMap(({ hash, properties }) =>
      Object.entries(properties).flatMap(([name, value]) => [
        [name, value],
        [`${name}_${hash.toUpperCase()}`, value],
      ]),
    );
    const nodes = granted
      .flatMap(({ device }) => device.nodes)
      .map((node) => ({ ...node, hostPath: this.options.links.hostPathOf(node) }));
    const mounts = granted.flatMap(({ device }) => device.mounts);
    return withDistinctPaths({ ...NO_EDITS, env: Object.fromEntries(env), nodes, mounts });
  }

  private present(name: string): DesiredInstance {
    const desired = this.desired.get(name);
    if (!desired) throw new Error(`the device of ${name} has gone`);
    return desired;
  }

  private publish(
    owner: string,
    devices: readonly Device[] | undefined,
    allocate: (ids: readonly string[], lost: readonly Device[]) => Promise<ContainerEdits>,
  ): void {
    const { onChange } = this.options;
    const [name, route] = [resourceName(owner), this.options.route()];
    const known = this.offered.get(name);
    if (!devices) {
      if (this.offered.delete(name)) onChange(name, undefined);
      return;
    }
    if (known?.route === route && Bun.deepEquals(known.devices, devices)) return;
    const desired = this.desired.get(owner);
    const resource: Resource = {
      name,
      partOf: resourceName(this.options.configuration),
      route,
      devices,
      socket: defaultSocketName(name),
      slots: new Map(devices.map((device) => [device.id, device])),
      checkBeforeStart: false,
      prefer: desired?.shared ? (choice) => this.preferSlots(desired, choice) : undefined,
      allocate: (granted, lost = []) =>
        allocate(
          granted.map(({ id }) => id),
          lost,
        ),
    };
    this.offered.set(name, resource);
    onChange(name, resource);
  }
}

function toDevice(id: string, { name, device, hardware }: DesiredInstance): Device {
  const attributes = { instance: name, discoveredAs: device.id };
  return { id, numaNodes: [], attributes, nodes: device.nodes, hardware };
}
