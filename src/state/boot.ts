import type { AllocationTracker } from "../allocations/tracker.ts";
import { deviceBehind } from "../model/resource.ts";
import type { ApiSwitch } from "./api-switch.ts";
import type { NodeState } from "./node-state.ts";

export interface BootInputs {
  readonly state: NodeState;
  readonly tracker: AllocationTracker;
  readonly apiSwitch: ApiSwitch;
}

/** The configured resources whose first scan has not finished. */
export function unscannedResources({ state }: BootInputs): string[] {
  return state.all().flatMap(({ name, source, wanted }) => (wanted || source === "akri" ? [] : name));
}

/**
 * What a kubelet that started now would miss when it admits the node's pods again. Resources that no pod holds are left
 * out, so that a slow or hung one cannot delay kubelet.
 */
export function missingForPods(inputs: BootInputs): string[] {
  const { state, tracker, apiSwitch } = inputs;
  const missing = tracker.all().flatMap(({ resource: name, replicaId, deviceId, hardware }) => {
    const entry = state.get(name);
    // Only this agent's allocations have hardware keys. A scan may still name the resource, as for a MIG profile.
    if (!entry) return hardware.length > 0 ? unscannedResources(inputs) : [];
    if (entry.source === "akri") return [];
    if (!entry.wanted) return name;
    const device = deviceBehind(entry.wanted, replicaId);
    if (!device || device.unhealthyReason !== undefined) return `${name} ${deviceId}`;
    // Kubelet looks for sockets in plugins_registry as it starts, and then only once a second.
    const usesWatcher = entry.api === "dra" || entry.route === "plugin-watcher";
    return usesWatcher && !apiSwitch.registrationStatus(name).socket ? name : [];
  });
  return [...new Set(missing)];
}
