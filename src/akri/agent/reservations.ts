import type { Clock } from "../../runtime/clock.ts";

/**
 * How long a reservation lasts after a pod was last seen with it. Kubelet never tells a plugin that a device is free,
 * and may give it to a replacement pod at once.
 */
const GRACE_MS = 8000;

/** A slot that this node holds for a pod, or for one that kubelet is admitting. */
export interface Reservation {
  readonly instance: string;
  readonly slot: string;
  /** The pool ID, if the slot was allocated through the Configuration's resource. */
  readonly deviceId?: string;
}

/** This node's reservations on one Configuration's Instances. They stay while a device is unplugged, as its pods do. */
export class Reservations {
  private readonly entries = new Map<string, { readonly reservation: Reservation; readonly heldUntil: number }>();

  constructor(private readonly clock: Clock) {}

  all(): Reservation[] {
    return Array.from(this.entries.values(), ({ reservation }) => reservation);
  }

  on(slot: string): Reservation | undefined {
    return this.entries.get(slot)?.reservation;
  }

  /** Adds or renews a reservation, when kubelet asks for the slot or a pod is seen with it. */
  confirm(reservation: Reservation): void {
    this.entries.set(reservation.slot, { reservation, heldUntil: this.clock.now() + GRACE_MS });
  }

  /** Adds a reservation from before this start. Returns false if its slot or pool ID is already reserved. */
  restore(reservation: Reservation): boolean {
    if (this.entries.has(reservation.slot)) return false;
    if (reservation.deviceId !== undefined && this.all().some(({ deviceId }) => deviceId === reservation.deviceId))
      return false;
    this.confirm(reservation);
    return true;
  }

  release({ slot }: Reservation): void {
    this.entries.delete(slot);
  }

  /** Extends every reservation. The pod list could not be read, so the pods may still be running. */
  extendAll(): void {
    const heldUntil = this.clock.now() + GRACE_MS;
    for (const [slot, entry] of this.entries) this.entries.set(slot, { ...entry, heldUntil });
  }

  overdue(): Reservation[] {
    return [...this.entries.values()].flatMap(({ reservation, heldUntil }) =>
      heldUntil <= this.clock.now() ? reservation : [],
    );
  }
}
