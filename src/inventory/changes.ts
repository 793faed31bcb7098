import type { Device } from "../model/device.ts";
import type { Log } from "../runtime/log.ts";
import { some } from "../runtime/text.ts";

/** Logs one line for each kind of change, however many devices it touches. */
export function logChanges(log: Log, resource: string, before: readonly Device[], now: readonly Device[]): void {
  // A device that is the same object in both lists has not changed, and in a long list that is nearly each.
  const [beforeSet, nowSet] = [new Set(before), new Set(now)];
  const [earlier, later] = [[...beforeSet.difference(nowSet)], [...nowSet.difference(beforeSet)]];
  const known = new Map(earlier.map((device) => [device.id, device]));
  const present = new Set(later.map(({ id }) => id));
  const healthy = later.filter(({ unhealthyReason }) => unhealthyReason === undefined);
  const changes = {
    found: healthy.filter(({ id }) => !known.has(id)),
    "healthy again": healthy.filter(({ id }) => known.get(id)?.unhealthyReason !== undefined),
    unhealthy: later.filter(
      ({ id, unhealthyReason }) => unhealthyReason !== undefined && unhealthyReason !== known.get(id)?.unhealthyReason,
    ),
    removed: earlier.filter(({ id }) => !present.has(id)),
  };
  for (const [message, devices] of Object.entries(changes).filter(([, { length }]) => length > 0)) {
    const cause = message === "unhealthy" ? devices[0]?.unhealthyReason : undefined;
    log(cause === undefined ? "info" : "warn", message, {
      resource,
      devices: some(devices.map(({ id }) => id)),
      cause,
    });
  }
}
