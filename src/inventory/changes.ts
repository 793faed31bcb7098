import type { Device } from "../model/device.ts";
import type { Log } from "../runtime/log.ts";
import { some } from "../runtime/text.ts";

/** Logs one line for each kind of change, however many devices it touches. */
export function logChanges(log: Log, resource: string, before: readonly Device[], now: readonly Device[]): void {
  const known = new Map(before.map((device) => [device.id, device]));
  const present = new Set(now.map(({ id }) => id));
  const report = (level: "info" | "warn", message: string, devices: readonly Device[]): void => {
    if (devices.length === 0) return;
    const cause = level === "warn" ? devices[0]?.unhealthyReason : undefined;
    log(level, message, { resource, devices: some(devices.map(({ id }) => id)), cause });
  };
  const healthy = now.filter(({ unhealthyReason }) => unhealthyReason === undefined);
  const failed = now.filter(
    ({ id, unhealthyReason }) => unhealthyReason !== undefined && unhealthyReason !== known.get(id)?.unhealthyReason,
  );
  report(
    "info",
    "found",
    healthy.filter(({ id }) => !known.has(id)),
  );
  report(
    "info",
    "healthy again",
    healthy.filter(({ id }) => known.get(id)?.unhealthyReason !== undefined),
  );
  report("warn", "unhealthy", failed);
  report(
    "info",
    "removed",
    before.filter(({ id }) => !present.has(id)),
  );
}
