import type { ResourceSpec } from "../config/config.ts";
import type { Occurrence } from "../kube/events.ts";
import { some } from "../runtime/text.ts";
import { isWorking, type LocalNode } from "./local-node.ts";

/** For each resource. A test bench may see new hardware all day. */
const MAX_LOST = 1000;

export const LOST = { type: "Warning", reason: "DeviceLost" } as const;
export const RESTORED = { type: "Normal", reason: "DeviceRestored" } as const;

interface Seen {
  readonly spec: ResourceSpec;
  readonly working: ReadonlySet<string>;
  readonly lost: ReadonlySet<string>;
}

/** Tells which devices of the configured resources have gone or come back, for the Node's Events. */
export class DeviceChanges {
  private readonly seen = new Map<string, Seen>();

  constructor(private readonly node: LocalNode) {}

  /** What has happened to the resource since the last call. A device that an edit has dropped is not lost. */
  of(name: string): Occurrence[] {
    const [spec, wanted] = [this.node.inventory.scannerOf(name)?.servedSpec, this.node.state.get(name)?.wanted];
    if (!spec || !wanted) {
      this.seen.delete(name);
      return [];
    }
    const before = this.seen.get(name);
    const working = new Set(wanted.devices.filter(isWorking).map(({ id }) => id));
    // At the start, the devices that are listed as unhealthy may have gone while the agent was down.
    const expected = !before
      ? new Set(wanted.devices.map(({ id }) => id))
      : before.spec === spec
        ? before.working
        : working;
    const [gone, back] = [[...expected.difference(working)], [...working.intersection(before?.lost ?? new Set())]];
    const lost = [...(before?.lost.difference(working) ?? []), ...gone].slice(-MAX_LOST);
    this.seen.set(name, { spec, working, lost: new Set(lost) });

    const reason = wanted.devices.find(({ id }) => id === gone[0])?.unhealthyReason ?? "it is no longer found";
    return [
      ...(gone.length > 0 ? [{ ...LOST, message: `${name} has lost ${some(gone)}: ${reason}` }] : []),
      ...(back.length > 0 ? [{ ...RESTORED, message: `${name} has ${some(back)} again` }] : []),
    ];
  }
}
