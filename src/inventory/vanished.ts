import type { Device } from "../model/device.ts";

interface VanishedDevice {
  readonly device: Device;
  /** A kubelet that has just started lists no pods, so a holder has to be missed twice. */
  wasHeld: boolean;
}

/** The devices of one resource that are no longer found, but are still listed as unhealthy. */
export class Vanished {
  private readonly ghosts = new Map<string, VanishedDevice>();

  get ids(): string[] {
    return [...this.ghosts.keys()];
  }

  get devices(): Device[] {
    return [...this.ghosts.values()].map(({ device }) => device);
  }

  update(before: readonly Device[], now: readonly Device[]): void {
    const present = new Set(now.map(({ id }) => id));
    for (const device of before) {
      if (present.has(device.id)) continue;
      const unhealthyReason = device.nodes[0]
        ? `${device.nodes[0].hostPath} is no longer found`
        : (device.unhealthyReason ?? "it is no longer found");
      this.ghosts.set(device.id, { device: { ...device, unhealthyReason, hardware: [] }, wasHeld: false });
    }
    for (const id of this.ghosts.keys()) if (present.has(id)) this.ghosts.delete(id);
  }

  /** Forgets those of `ids` that no pod holds, and says whether there were any. */
  release(ids: readonly string[], held: ReadonlySet<string>): boolean {
    const before = this.ghosts.size;
    for (const id of ids) {
      const ghost = this.ghosts.get(id);
      if (ghost && (held.has(id) || ghost.wasHeld)) ghost.wasHeld = held.has(id);
      else this.ghosts.delete(id);
    }
    return this.ghosts.size < before;
  }

  clear(): void {
    this.ghosts.clear();
  }
}

/** Stands for a device that a pod held before the agent started. */
export function heldEarlier(id: string): Device {
  const unhealthyReason = "a pod holds it, but it has not been found since the agent started";
  return { id, unhealthyReason, numaNodes: [], attributes: {}, nodes: [] };
}
