import type { Links } from "../../kubelet/links.ts";
import { withDistinctPaths } from "../../model/container-paths.ts";
import { type ContainerEdits, type Device, NO_EDITS } from "../../model/device.ts";
import { defaultSocketName } from "../../model/names.ts";
import type { OnReplug } from "../../model/replug.ts";
import type { AllocationRequest, Resource, Route } from "../../model/resource.ts";
import { type Clock, within } from "../../runtime/clock.ts";
import { FLAPPING } from "../../sources/flap-damper.ts";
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
  readonly onReplug: () => OnReplug;
  /** Called after each attempt to reserve, even a failed one, with the Instances that it may have changed. */
  readonly onReservations: (instances: readonly string[]) => Promise<void>;
  /** Undefined means that the resource is no longer offered. */
  readonly onChange: (name: string, resource: Resource | undefined) => void;
  /** Waits briefly until kubelet reports the resource's devices as allocatable. */
  readonly untilListed: (resource: Resource) => Promise<void>;
}

/**
 * One Configuration's extended resources: one for each Instance, and the pool. The pool is named after the
 * Configuration, and gives a pod any of its devices.
 */
export class InstanceResources {
  readonly offered = new Map<string, Resource>();
  private desired: ReadonlyMap<string, DesiredInstance> = new Map();
  /** Like `desired`, with the new Instances whose links are still being made. */
  private wanted: ReadonlyMap<string, DesiredInstance> = new Map();
  private linkErrors: ReadonlyMap<string, string | undefined> = new Map();
  private pooled = false;
  /** By Instance, the pool ID of its next free slot. It is kept stable, since kubelet may be about to allocate it. */
  private freeIds = new Map<string, string>();

  constructor(private readonly options: InstanceResourcesOptions) {}

  /** Replaces the Instances. `pooled` is false if the pool's resource name has another owner. */
  set(desired: ReadonlyMap<string, DesiredInstance>, pooled: boolean): void {
    const previous = this.desired;
    [this.wanted, this.pooled] = [desired, pooled];
    const linkErrors = this.link();
    this.linkErrors = linkErrors ?? this.linkErrors;
    this.desired = linkErrors ? desired : new Map([...desired].filter(([name]) => previous.has(name)));
    this.refresh([...new Set([...previous.keys(), ...desired.keys()])]);
  }

  /** Updates the device lists of these Instances and of the pool, after slots were reserved or freed. */
  refresh(instances: readonly string[]): void {
    for (const name of instances) {
      const desired = this.desired.get(name);
      this.publish(name, desired && this.slotsOf(desired), (ids) => this.allocateSlots(name, ids));
    }
    const pool = this.pooled && this.desired.size > 0 ? this.pool() : undefined;
    this.publish(this.options.configuration, pool, (ids, withheld) => this.allocateFromPool(ids, withheld));
  }

  /** Takes in links that were made or have failed. Each scan calls it too, in case the runtime directory was emptied. */
  updateLinks(): void {
    if (!Bun.deepEquals(this.link(), this.linkErrors)) this.set(this.wanted, this.pooled);
  }

  /** The Instance that a free pool ID is offered for. */
  instanceOfFreeId(deviceId: string): DesiredInstance | undefined {
    return this.desired.values().find(({ name }) => this.freeIds.get(name) === deviceId);
  }

  /** Resolves once the links have been removed. */
  withdraw(): Promise<void> {
    for (const name of this.offered.keys()) this.options.onChange(name, undefined);
    this.offered.clear();
    [this.desired, this.wanted] = [new Map(), new Map()];
    return this.options.links.remove();
  }

  /** Makes the links match the Instances, and gives each one's error. Undefined while a link is still being made. */
  private link(): Map<string, string | undefined> | undefined {
    const devices = Array.from(this.wanted.values(), (one) => ({
      ...toDevice(one.name, one),
      nodes: one.device.nodes,
    }));
    const linked = this.options.links.update(devices);
    return linked && new Map(linked.map(({ id, unhealthyReason }) => [id, unhealthyReason]));
  }

  /** Why no slot of this Instance may be given out. */
  private errorOf({ name, flapping }: DesiredInstance): string | undefined {
    return flapping ? FLAPPING : this.linkErrors.get(name);
  }

  private slotsOf(desired: DesiredInstance): Device[] {
    return Array.from(this.options.allocator.statesOf(desired), ([slot, state]) => {
      const [error, refusal] = [this.errorOf(desired), refusalOf(state)];
      // A slot in normal use is only busy. It is a problem if both another node and this one have reserved it.
      const inUse = state.kind === "ours" || (state.kind === "taken" && !this.options.reservations.on(slot));
      const busy = !error && refusal !== undefined && inUse;
      return { ...toDevice(slot, desired), unhealthyReason: error ?? refusal, ...(busy && { busy }) };
    });
  }

  /** The pool's devices: each reserved ID, and one free ID for each Instance that has a free slot. */
  private pool(): Device[] {
    const { allocator, reservations, configuration } = this.options;
    const reservedIds = new Set(reservations.all().map(({ deviceId }) => deviceId));
    const usable = [...this.desired.values()].filter((desired) => this.errorOf(desired) === undefined);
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
  private async preferSlots(
    desired: DesiredInstance,
    { available, required, size }: AllocationRequest,
  ): Promise<string[]> {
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
      await this.options.onReservations([name]);
    }
  }

  private async allocateFromPool(ids: readonly string[], withheld: readonly Device[]): Promise<ContainerEdits> {
    const { allocator, reservations, onReservations, untilListed, configuration } = this.options;
    const touched = new Set<string>();
    const granted: string[] = [];
    const conflicting = new Set(withheld.map(({ attributes }) => attributes.instance));
    try {
      for (const id of ids) {
        const intended =
          reservations.all().find(({ deviceId }) => deviceId === id)?.instance ?? this.instanceOfFreeId(id)?.name;
        if (intended !== undefined) touched.add(intended);
        // Tries that Instance first, and the others if another node has just taken its last slot.
        const rank = ({ name }: DesiredInstance): number => (name === intended ? 0 : granted.includes(name) ? 2 : 1);
        const candidates = [...this.desired.values()].filter(
          (one) => this.errorOf(one) === undefined && (one.name === intended || !conflicting.has(one.name)),
        );
        candidates.sort((one, other) => rank(one) - rank(other));
        granted.push((await allocator.grantAny(candidates, id)).name);
      }
    } finally {
      await onReservations([...touched.union(new Set(granted))]);
    }
    // Waits until kubelet knows the new free ID, since it may admit the next pod straight after this reply.
    const pool = this.offered.get(resourceName(configuration));
    if (pool && granted.some((name) => this.freeIds.has(name))) await untilListed(pool);
    return this.editsFor(granted);
  }

  /** Builds the Allocate reply from the current devices, whose paths may have changed since kubelet listed them. */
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
    if (desired.flapping) throw new Error(`the device of ${name} is unhealthy: ${FLAPPING}`);
    return desired;
  }

  private publish(
    owner: string,
    devices: readonly Device[] | undefined,
    allocate: (ids: readonly string[], withheld: readonly Device[]) => Promise<ContainerEdits>,
  ): void {
    const { onChange } = this.options;
    const [name, route] = [resourceName(owner), this.options.route()];
    const known = this.offered.get(name);
    if (!devices) {
      if (this.offered.delete(name)) onChange(name, undefined);
      return;
    }
    if (
      known?.route === route &&
      known.replug?.onReplug === this.options.onReplug() &&
      Bun.deepEquals(known.devices, devices)
    )
      return;
    const desired = this.desired.get(owner);
    const resource: Resource = {
      name,
      partOf: resourceName(this.options.configuration),
      route,
      devices,
      socket: defaultSocketName(name),
      slots: new Map(devices.map((device) => [device.id, device])),
      checkBeforeStart: false,
      edits: (granted) => withDistinctPaths({ ...NO_EDITS, nodes: granted.flatMap(({ nodes }) => nodes) }),
      replug: { onReplug: this.options.onReplug(), idsArePlaces: true },
      prefer: desired?.shared ? (choice) => this.preferSlots(desired, choice) : undefined,
      allocate: (granted, withheld = []) =>
        allocate(
          granted.map(({ id }) => id),
          withheld,
        ),
    };
    this.offered.set(name, resource);
    onChange(name, resource);
  }
}

function toDevice(id: string, { name, device, hardware, flapping }: DesiredInstance): Device {
  const attributes = { instance: name, discoveredAs: device.id };
  return { id, numaNodes: [], attributes, nodes: flapping ? [] : device.nodes, hardware };
}
