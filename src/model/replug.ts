export const ON_REPLUG = ["repair", "restart", "none"] as const;
export type OnReplug = (typeof ON_REPLUG)[number];

/** How a resource's running containers follow their devices. */
export interface ReplugPolicy {
  readonly onReplug: OnReplug;
  /** Set if an ID names a place, such as a path, that other hardware may take. A container then follows its hardware. */
  readonly idsArePlaces: boolean;
}

/**
 * - `fenced`: its device is away, and it can reach nothing in that device's place.
 * - `stale`: it runs with nodes that are out of date, which may lead to other hardware.
 * - `stuck`: it cannot start, since a node that it was promised is gone.
 */
export type TroubleKind = "fenced" | "stale" | "stuck";

/** A container that does not have the device that it holds. `status --json` prints it. */
export interface ContainerTrouble {
  readonly resource: string;
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
  readonly state: TroubleKind;
  readonly reason: string;
}

export function describeTrouble({ namespace, pod, container, reason }: ContainerTrouble): string {
  return `pod ${namespace}/${pod}, container ${container}, ${reason}`;
}
