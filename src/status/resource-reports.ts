import type { Allocation } from "../allocations/allocation.ts";
import type { AllocationTracker } from "../allocations/tracker.ts";
import { driverNameOf } from "../model/names.ts";
import type { Clock } from "../runtime/clock.ts";
import type { Problems } from "../runtime/problems.ts";
import type { ApiSwitch } from "../state/api-switch.ts";
import type { NodeState, ResourceState } from "../state/node-state.ts";
import { type ClaimReport, isReady, type ProblemReport, type ResourceReport, reportDevices } from "./report.ts";

export interface ReportInputs {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly state: NodeState;
  readonly apiSwitch: ApiSwitch;
  readonly tracker: AllocationTracker;
}

/** The config's resources come first, then Akri's. */
export function reportResources(inputs: ReportInputs): ResourceReport[] {
  const states = inputs.state
    .all()
    .sort((one, other) => Number(one.source === "akri") - Number(other.source === "akri"));
  return states.map((state) => reportResource(state, inputs));
}

/** The names of the resources that should be registered with kubelet and are not. */
export function unreadyResources({ state, apiSwitch }: ReportInputs): string[] {
  return state.all().flatMap((one) => (isReady({ state: stateOf(one, apiSwitch) }) ? [] : one.name));
}

/** Includes the claims of a removed DRA resource, which has no report of its own to show them in. */
export function reportAgentProblems({ problems, state }: ReportInputs): ProblemReport[] {
  return problems.list().flatMap(({ resource, topic, message }) => {
    if (resource === undefined) return { topic, message };
    return topic === "claims" && !state.get(resource) ? { topic, message: `${resource}: ${message}` } : [];
  });
}

function reportResource(state: ResourceState, { clock, problems, apiSwitch, tracker }: ReportInputs): ResourceReport {
  const { name, route, source, method } = state;
  const resource = apiSwitch.servedAs(name) ?? state.wanted;
  const api = resource?.api ?? state.api;
  const { since, socket, backoffMs } = apiSwitch.registrationStatus(name);
  const allocations = tracker.of(name).filter((one) => one.api === api);
  return {
    name,
    state: stateOf(state, apiSwitch),
    since: since === undefined ? undefined : wallTime(clock.now() - since),
    api,
    route: api === "dra" ? "plugin-watcher" : route,
    source,
    method,
    socket,
    backoffSeconds: backoffMs / 1000,
    problems: problems.of(name).map(({ topic, message }) => ({ topic, message })),
    devices: resource ? reportDevices(resource, allocations) : [],
    ...(api === "dra" && { driver: driverNameOf(name), claims: reportClaims(allocations) }),
  };
}

function stateOf({ name, wanted, offered }: ResourceState, apiSwitch: ApiSwitch): ResourceReport["state"] {
  if (!wanted) return "scanning";
  if (!offered) return "idle";
  return apiSwitch.registrationStatus(name).registered ? "registered" : "unregistered";
}

function reportClaims(allocations: readonly Allocation[]): ClaimReport[] {
  return Array.from(
    Map.groupBy(allocations, ({ claimUid = "" }) => claimUid),
    ([uid, own]) => ({
      uid,
      namespace: own[0]?.namespace ?? "",
      name: own[0]?.claim ?? "",
      replicaIds: [...new Set(own.map(({ replicaId }) => replicaId))],
      pods: [...new Set(own.flatMap(({ pod }) => pod ?? []))].sort(),
    }),
  );
}

/** Rounded to the second, so that repeated reports agree. */
function wallTime(agoMs: number): string {
  return new Date(Math.round((Date.now() - agoMs) / 1000) * 1000).toISOString().replace(".000", "");
}
