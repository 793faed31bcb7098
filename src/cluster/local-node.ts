import type { AllocationTracker } from "../allocations/tracker.ts";
import type { Inventory } from "../inventory/inventory.ts";
import type { Device } from "../model/device.ts";
import type { Holders } from "../replug/holders.ts";
import type { Problems } from "../runtime/problems.ts";
import type { NodeLabels } from "../sources/nvidia/node-labels.ts";
import type { ApiSwitch } from "../state/api-switch.ts";
import type { NodeState } from "../state/node-state.ts";

/** The parts of the agent that the cluster is told about. */
export interface LocalNode {
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly problems: Problems;
  readonly apiSwitch: Pick<ApiSwitch, "registrationStatus">;
  readonly inventory: Pick<Inventory, "scannerOf">;
  readonly gpuLabels: () => Promise<NodeLabels | undefined>;
  readonly holders: () => Pick<Holders, "grantOf" | "runningTroubles"> | undefined;
}

/** Nothing is wrong with a device that is only in use through another resource or node. */
export function isWorking({ unhealthyReason, busy }: Device): boolean {
  return unhealthyReason === undefined || busy === true;
}
