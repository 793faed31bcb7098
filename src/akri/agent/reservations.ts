import type { Clock } from "../../runtime/clock.ts";

/**
 * Kubelet never says that a device is free again, and gives a replacement pod the same one at once. So a claim stands
 * until no pod has been seen with it for this long.
 */
const GRACE_MS = 8000;

/** A slot that this node has given to kubelet, or may have. */
export interface Reservation {
  readonly instance: string;
  readonly slot: string;
  /** What kubelet calls it, where it was given through the Configuration's resource. */
  readonly deviceId?: string;
}

/** This node's claims on one Configuration's Instances. A claim outlasts its device's absence, as its pod does. */
export class Reservations {
  private readonly entries = new Map<string, { readonly reservation: Reservation; readonly heldUntil: number }>();

  constructor(private readonly clock: Clock) {}

  all(): Reservation[] {
    return Array.from(this.entries.values(), ({ reservation }) => reservation);
  }

  on(slot: string): Reservation | undefined {
    return this.entries.get(slot)?.reservation;
  }

  /** For a claim that kubelet has just made, or shown. */
  confirm(reservation: Reservation): void {
    this.entries.set(reservation.slot, { reservation, heldUntil: this.clock.now() + GRACE_MS });
  }

  /** For one made before this process began. False where the slot or the device ID is spoken for. */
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

  /** For when kubelet could not be asked: the silence says nothing about its pods. */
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
