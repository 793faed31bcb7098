import { shortHash } from "../../model/names.ts";
import { cannot } from "../../runtime/errors.ts";
import { Semaphore } from "../../runtime/semaphore.ts";
import type { Instance } from "../objects.ts";
import type { AkriApi } from "./api.ts";
import type { DesiredInstance } from "./desired-instances.ts";
import type { Reservation, Reservations } from "./reservations.ts";
import { firstFree, holdersOtherThan, reservationsOf, type SlotState, slotStates, usageOf } from "./slots.ts";

type States = ReadonlyMap<string, SlotState>;

export interface AllocatorOptions {
  readonly node: string;
  readonly api: Pick<AkriApi, "reserve">;
  readonly reservations: Reservations;
  /** The informer's copy of the Instance with that name. */
  readonly observe: (name: string) => Instance | undefined;
}

/** Grants the slots of one Configuration's Instances. A shared slot must first be reserved on the API server. */
export class Allocator {
  /** One lock per Instance. Each write lists all of this node's reservations, so overlapping writes would lose some. */
  private readonly locks = new Map<string, { readonly semaphore: Semaphore; users: number }>();

  constructor(private readonly options: AllocatorOptions) {}

  statesOf(desired: DesiredInstance, instance = this.options.observe(desired.name)): States {
    return slotStates(desired, this.options.node, this.options.reservations, instance);
  }

  /** Allocates from an Instance's own resource: grants exactly these slots, or throws. */
  async grantSlots(desired: DesiredInstance, slots: readonly string[]): Promise<void> {
    await this.grant(desired, (states) =>
      slots.map((slot) => {
        const refusal = refusalOf(states.get(slot));
        if (refusal) throw new Error(`cannot reserve slot ${slot}: ${refusal}`);
        return { instance: desired.name, slot };
      }),
    );
  }

  /** Reserves the best `count` of the candidates, or none if fewer are available. Gives the slots that it reserved. */
  async reserveBest(desired: DesiredInstance, candidates: readonly string[], count: number): Promise<string[]> {
    const reserved = await this.grant(desired, (states) => {
      const best = this.bestSlots(states, candidates, count);
      return best.some((slot) => refusalOf(states.get(slot)))
        ? []
        : best.map((slot) => ({ instance: desired.name, slot }));
    });
    return reserved.map(({ slot }) => slot);
  }

  /**
   * Picks this node's reserved slots first, then free ones, then the rest. Each node orders the free slots differently,
   * so that simultaneous writes seldom conflict.
   */
  bestSlots(states: States, candidates: readonly string[], count: number): string[] {
    const ranked = candidates.map((slot) => {
      const state = states.get(slot);
      const tier = refusalOf(state) ? 2 : state?.kind === "ours" ? 0 : 1;
      return { slot, rank: `${tier}${shortHash(`${this.options.node} ${slot}`)}` };
    });
    ranked.sort((one, other) => (one.rank < other.rank ? -1 : 1));
    return ranked.slice(0, count).map(({ slot }) => slot);
  }

  /** Allocates from the pool: grants the slot that is reserved under this ID, or else the first free one. */
  async grantAny(candidates: readonly DesiredInstance[], deviceId: string): Promise<DesiredInstance> {
    for (const desired of candidates) {
      const granted = await this.grant(desired, (states) => {
        const held = states.values().find((state) => state.kind === "ours" && state.reservation.deviceId === deviceId);
        const slot = held?.kind === "ours" ? held.reservation.slot : firstFree(states);
        return slot === undefined ? [] : [{ instance: desired.name, slot, deviceId }];
      });
      if (granted.length > 0) return desired;
    }
    throw new Error(`cannot reserve a slot for ${deviceId}: all are taken`);
  }

  /** Writes this node's reservations to the Instance's `deviceUsage`, if they differ from it. */
  record(instance: Instance): Promise<void> {
    const { node, api } = this.options;
    const { name } = instance.metadata;
    return this.withLock(name, async () => {
      const [reserved, others] = [this.reservationsOn(name), holdersOtherThan(node, instance)];
      const recordable = reserved.filter(({ slot }) => !others.has(slot));
      if (Bun.deepEquals(usageOf(node, recordable), usageOf(node, reservationsOf(node, instance)))) return;
      await api.reserve(instance, reserved);
    });
  }

  /** Reserves and returns what `choose` picks. Calls it again whenever another node takes one of those slots first. */
  private async grant(desired: DesiredInstance, choose: (states: States) => Reservation[]): Promise<Reservation[]> {
    const { node, api, observe } = this.options;
    if (!desired.shared) return this.confirm(choose(this.statesOf(desired)));

    return this.withLock(desired.name, async () => {
      let instance = observe(desired.name);
      for (;;) {
        if (!instance || instance.metadata.deletionTimestamp) {
          throw new Error(`cannot reserve a slot of ${desired.name}: it is shared, and its Instance is not known`);
        }
        const chosen = choose(this.statesOf(desired, instance));
        if (chosen.length === 0) return [];
        instance = await api
          .reserve(instance, [...this.reservationsOn(desired.name), ...chosen])
          .catch((error: unknown) => {
            throw cannot(`reserve a slot of ${desired.name}`, error);
          });
        const others = holdersOtherThan(node, instance);
        if (!chosen.some(({ slot }) => others.has(slot))) return this.confirm(chosen);
      }
    });
  }

  private confirm(reserved: Reservation[]): Reservation[] {
    const { reservations } = this.options;
    for (const reservation of reserved) {
      // A pool ID maps to one slot. It can have an earlier one, on a device that has since been unplugged.
      const earlier =
        reservation.deviceId && reservations.all().find(({ deviceId }) => deviceId === reservation.deviceId);
      if (earlier) reservations.release(earlier);
      reservations.confirm(reservation);
    }
    return reserved;
  }

  private reservationsOn(name: string): Reservation[] {
    return this.options.reservations.all().filter(({ instance }) => instance === name);
  }

  private async withLock<T>(name: string, work: () => Promise<T>): Promise<T> {
    const lock = this.locks.get(name) ?? { semaphore: new Semaphore(1), users: 0 };
    this.locks.set(name, lock);
    lock.users++;
    try {
      return await lock.semaphore.run(work);
    } finally {
      if (--lock.users === 0) this.locks.delete(name);
    }
  }
}

/** The reason why a slot cannot be allocated through its Instance's own resource, or undefined if it can. */
export function refusalOf(state: SlotState | undefined): string | undefined {
  switch (state?.kind) {
    case "free":
      return undefined;
    case "ours":
      return state.reservation.deviceId === undefined ? undefined : `it is held as ${state.reservation.deviceId}`;
    case "taken":
      return `it is held by ${state.by}`;
    case "unknown":
      return "its Instance has not been read from the API server";
    default:
      return "it is beyond the capacity";
  }
}
