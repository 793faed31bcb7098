import { cannot } from "../../runtime/errors.ts";
import { Semaphore } from "../../runtime/semaphore.ts";
import type { Instance } from "../objects.ts";
import type { AkriApi } from "./api.ts";
import type { DesiredInstance } from "./plan.ts";
import type { Reservation, Reservations } from "./reservations.ts";
import { claimsOf, firstFree, holdersOtherThan, type SlotState, slotStates, usageOf } from "./slots.ts";

type States = ReadonlyMap<string, SlotState>;

export interface AllocatorOptions {
  readonly node: string;
  readonly api: Pick<AkriApi, "claim">;
  readonly ledger: Reservations;
  /** The Instance of that name, as last heard of. */
  readonly observe: (name: string) => Instance | undefined;
}

/** Grants the slots of one Configuration's Instances. A shared slot is granted only once its claim has landed. */
export class Allocator {
  /** Each write states all of the node's claims on an Instance, so two must never overlap. */
  private readonly locks = new Map<string, { readonly turns: Semaphore; users: number }>();

  constructor(private readonly options: AllocatorOptions) {}

  statesOf(planned: DesiredInstance, instance = this.options.observe(planned.name)): States {
    return slotStates(planned, this.options.node, this.options.ledger, instance);
  }

  /** Through the Instance's own resource: these very slots, or none. */
  async grantSlots(planned: DesiredInstance, slots: readonly string[]): Promise<void> {
    await this.grant(planned, (states) =>
      slots.map((slot) => {
        const refusal = refusalOf(states.get(slot));
        if (refusal) throw new Error(`cannot claim slot ${slot}: ${refusal}`);
        return { instance: planned.name, slot };
      }),
    );
  }

  /** Through the Configuration's resource: the slot that the ID already stands for, or the first that is to be had. */
  async grantAny(candidates: readonly DesiredInstance[], deviceId: string): Promise<DesiredInstance> {
    for (const planned of candidates) {
      const granted = await this.grant(planned, (states) => {
        const held = states.values().find((state) => state.kind === "ours" && state.claim.deviceId === deviceId);
        const slot = held?.kind === "ours" ? held.claim.slot : firstFree(states);
        return slot === undefined ? [] : [{ instance: planned.name, slot, deviceId }];
      });
      if (granted) return planned;
    }
    throw new Error(`cannot claim a slot for ${deviceId}: all are taken`);
  }

  /** Brings the Instance's record of this node's claims into line with the ledger. */
  record(instance: Instance): Promise<void> {
    const { node, api } = this.options;
    const { name } = instance.metadata;
    return this.inTurn(name, async () => {
      const [claims, others] = [this.claimsOn(name), holdersOtherThan(node, instance)];
      const recordable = claims.filter(({ slot }) => !others.has(slot));
      if (Bun.deepEquals(usageOf(node, recordable), usageOf(node, claimsOf(node, instance)))) return;
      await api.claim(instance, claims);
    });
  }

  /** `choose` is asked again each time that another node turns out to have been quicker. False if it chose nothing. */
  private async grant(planned: DesiredInstance, choose: (states: States) => Reservation[]): Promise<boolean> {
    const { node, api, observe } = this.options;
    if (!planned.shared) return this.enter(choose(this.statesOf(planned)));

    return this.inTurn(planned.name, async () => {
      let instance = observe(planned.name);
      for (;;) {
        if (!instance || instance.metadata.deletionTimestamp) {
          throw new Error(`cannot claim a slot of ${planned.name}: it is shared, and its Instance is not known`);
        }
        const chosen = choose(this.statesOf(planned, instance));
        if (chosen.length === 0) return false;
        instance = await api.claim(instance, [...this.claimsOn(planned.name), ...chosen]).catch((error: unknown) => {
          throw cannot(`claim a slot of ${planned.name}`, error);
        });
        const others = holdersOtherThan(node, instance);
        if (!chosen.some(({ slot }) => others.has(slot))) return this.enter(chosen);
      }
    });
  }

  private enter(claims: readonly Reservation[]): boolean {
    const { ledger } = this.options;
    for (const claim of claims) {
      // A device ID stands for one slot, and its old one may have gone with its device.
      const earlier = claim.deviceId && ledger.all().find(({ deviceId }) => deviceId === claim.deviceId);
      if (earlier) ledger.release(earlier);
      ledger.confirm(claim);
    }
    return claims.length > 0;
  }

  private claimsOn(name: string): Reservation[] {
    return this.options.ledger.all().filter(({ instance }) => instance === name);
  }

  private async inTurn<T>(name: string, work: () => Promise<T>): Promise<T> {
    const lock = this.locks.get(name) ?? { turns: new Semaphore(1), users: 0 };
    this.locks.set(name, lock);
    lock.users++;
    try {
      return await lock.turns.run(work);
    } finally {
      if (--lock.users === 0) this.locks.delete(name);
    }
  }
}

/** Why a slot cannot be had through its Instance's own resource, if it cannot. */
export function refusalOf(state: SlotState | undefined): string | undefined {
  switch (state?.kind) {
    case "free":
      return undefined;
    case "ours":
      return state.claim.deviceId === undefined ? undefined : `it is held as ${state.claim.deviceId}`;
    case "taken":
      return `it is held by ${state.by}`;
    case "unknown":
      return "its Instance has not been read from the API server";
    default:
      return "it is beyond the capacity";
  }
}
