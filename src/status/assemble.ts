import type { Holding } from "../kubelet/pod-resources.ts";
import type { RegistrationStatus } from "../model/backend.ts";
import { driverNameOf, toDnsLabel } from "../model/names.ts";
import type { Resource } from "../model/resource.ts";
import type { Problems } from "../runtime/problems.ts";
import { type ClaimReport, type ProblemReport, type ResourceReport, reportDevices } from "./report.ts";

/** A resource that the agent has, or is about to. */
export interface Entry extends Pick<ResourceReport, "name" | "api" | "route" | "source" | "method"> {
  readonly resource?: Resource;
  readonly registerEmpty: boolean;
  readonly standing: RegistrationStatus;
  /** Present with DRA. */
  readonly claims?: readonly Omit<ClaimReport, "pods">[];
}

export function stateOf({ resource, registerEmpty, standing }: Entry): ResourceReport["state"] {
  if (!resource) return "scanning";
  if (resource.devices.length === 0 && !registerEmpty) return "idle";
  return standing.registered ? "registered" : "unregistered";
}

/** `now` is by the clock of the entry's standing. */
export function reportResource(entry: Entry, all: readonly Holding[], problems: Problems, now: number): ResourceReport {
  const { name, api, route, source, method, resource, standing, claims } = entry;
  const holdings = claims ? throughClaims(name, claims, all) : all;
  return {
    name,
    state: stateOf(entry),
    since: standing.since === undefined ? undefined : wallTime(now - standing.since),
    api,
    route: claims ? "plugin-watcher" : route,
    source,
    method,
    socket: standing.socket,
    backoffSeconds: standing.backoffMs / 1000,
    problems: problemsOf(problems, name),
    devices: resource ? reportDevices(resource, holdings) : [],
    driver: claims && driverNameOf(name),
    claims: claims?.map((claim) => {
      const own = holdings.filter((one) => one.claim === claim.name && one.namespace === claim.namespace);
      return { ...claim, pods: [...new Set(own.map(({ pod }) => pod))].sort() };
    }),
  };
}

export function problemsOf(problems: Problems, resource: string | undefined): ProblemReport[] {
  return problems
    .list()
    .filter((problem) => problem.resource === resource)
    .map(({ topic, message }) => ({ topic, message }));
}

/** Kubelet names a claim's devices by driver and device. These are they by resource and replica. */
function throughClaims(
  resource: string,
  claims: NonNullable<Entry["claims"]>,
  holdings: readonly Holding[],
): Holding[] {
  const driver = driverNameOf(resource);
  const ids = new Map(claims.flatMap(({ replicaIds }) => replicaIds).map((id) => [toDnsLabel(id), id]));
  return holdings.flatMap((holding) => {
    const id = holding.resource === driver ? ids.get(holding.id) : undefined;
    return id === undefined ? [] : { ...holding, resource, id };
  });
}

/** To the second, so that it reads the same each time. */
function wallTime(agoMs: number): string {
  return new Date(Math.round((Date.now() - agoMs) / 1000) * 1000).toISOString().replace(".000", "");
}
