import { slotIndex, slotName } from "../names.ts";
import { decodeUsage, encodeUsage, type Instance } from "../objects.ts";
import type { DesiredInstance } from "./desired-instances.ts";
import type { Reservation, Reservations } from "./reservations.ts";

export type SlotState =
  | { readonly kind: "free" }
  | { readonly kind: "ours"; readonly reservation: Reservation }
  | { readonly kind: "taken"; readonly by: string }
  | { readonly kind: "unknown" };

/**
 * The state of each slot of an Instance. This node's reservations come from `reservations`, and other nodes' from
 * `deviceUsage`. An unshared device has no other nodes, so it needs no API server.
 */
export function slotStates(
  { name, capacity, shared }: DesiredInstance,
  node: string,
  reservations: Reservations,
  instance: Instance | undefined,
): Map<string, SlotState> {
  const others = shared && instance ? holdersOtherThan(node, instance) : new Map<string, string>();
  const ours = reservations.all().filter((reservation) => reservation.instance === name);
  // After `capacity` is lowered, each slot still held beyond it blocks one free slot.
  const excess = new Set([...others.keys(), ...ours.map(({ slot }) => slot)])
    .values()
    .filter((slot) => (slotIndex(name, slot) ?? 0) >= capacity);

  const stateOf = (slot: string): SlotState => {
    const [other, reservation] = [others.get(slot), reservations.on(slot)];
    if (other !== undefined) return { kind: "taken", by: `node ${other}` };
    if (reservation) return { kind: "ours", reservation };
    if (shared && !instance) return { kind: "unknown" };
    return excess.next().done ? { kind: "free" } : { kind: "taken", by: "a pod from before capacity was lowered" };
  };
  const slots = Array.from({ length: capacity }, (_, index) => slotName(name, index));
  return new Map(slots.map((slot) => [slot, stateOf(slot)]));
}

export function firstFree(states: ReadonlyMap<string, SlotState>): string | undefined {
  return states.keys().find((slot) => states.get(slot)?.kind === "free");
}

/** Maps each slot that another node holds to that node. */
export function holdersOtherThan(node: string, { spec }: Instance): Map<string, string> {
  const holders = new Map<string, string>();
  for (const [slot, value] of Object.entries(spec.deviceUsage ?? {})) {
    const holder = decodeUsage(value)?.node;
    if (holder !== undefined && holder !== node) holders.set(slot, holder);
  }
  return holders;
}

/** A node's reservations, as the Instance's `deviceUsage` records them. */
export function reservationsOf(node: string, { metadata, spec }: Instance): Reservation[] {
  return Object.entries(spec.deviceUsage ?? {}).flatMap(([slot, value]): Reservation[] => {
    const usage = decodeUsage(value);
    if (usage?.node !== node) return [];
    return [{ instance: metadata.name, slot, ...(usage.level === "configuration" && { deviceId: usage.deviceId }) }];
  });
}

/** Encodes reservations as entries of `deviceUsage`. */
export function usageOf(node: string, reserved: readonly Reservation[]): Record<string, string> {
  const encode = ({ deviceId }: Reservation): string =>
    encodeUsage(deviceId === undefined ? { level: "instance", node } : { level: "configuration", node, deviceId });
  return Object.fromEntries(reserved.map((reservation) => [reservation.slot, encode(reservation)]));
}
