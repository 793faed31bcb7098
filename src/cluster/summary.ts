import * as v from "valibot";
import type { Labels } from "../kube/objects.ts";
import { APIS } from "../model/backend.ts";
import { shorten } from "../model/names.ts";
import { some } from "../runtime/text.ts";
import { GROUP } from "./objects.ts";

// What a node's agent says of itself on its Node. `status --cluster` prints it, so keys may be added but never changed.

export const SUMMARY_ANNOTATION = `${GROUP}/status`;
export const CONDITION = "DevicesReady";
const LABEL_SUFFIX = ".present";
const MAX_LABEL_NAME_LENGTH = 63;

const ResourceSummary = v.object({
  name: v.string(),
  api: v.picklist(APIS),
  /** Kubelet holds it, or it has no device and is set not to register without one. */
  registered: v.boolean(),
  optional: v.boolean(),
  /** These count devices, not replicas. One that is in use through another resource counts as healthy. */
  healthy: v.number(),
  total: v.number(),
  /** Whether kubelet should count some as allocatable for as long as the agent runs. */
  allocatable: v.boolean(),
  problems: v.array(v.string()),
});
export type ResourceSummary = v.InferOutput<typeof ResourceSummary>;

const Summary = v.object({
  version: v.literal(1),
  agentVersion: v.string(),
  /** By name, the generation of each DeviceOffer that the agent has seen select its node. */
  offers: v.record(v.string(), v.number()),
  problems: v.array(v.string()),
  resources: v.array(ResourceSummary),
});
export type Summary = v.InferOutput<typeof Summary>;

export function parseSummary(annotation: string): Summary | undefined {
  const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), Summary), annotation);
  return parsed.success ? parsed.output : undefined;
}

/** Kubelet's identity may set no label under k8s.io, and one refused label would fail the whole write. */
export function labelsOf({ resources }: Summary): Labels {
  const present = resources.filter(({ name, healthy }) => healthy > 0 && !/(^|\.)k8s\.io\//.test(name));
  return Object.fromEntries(present.map(({ name }) => [labelOf(name), "true"]));
}

function labelOf(resource: string): string {
  const [domain, name = ""] = resource.split("/");
  return `${domain}/${shorten(name, MAX_LABEL_NAME_LENGTH - LABEL_SUFFIX.length)}${LABEL_SUFFIX}`;
}

export function isResourceReady({ registered, optional, healthy }: ResourceSummary): boolean {
  return registered && (optional || healthy > 0);
}

export function conditionOf({ resources }: Summary): Record<"type" | "status" | "reason" | "message", string> {
  const unready = resources.filter((resource) => !isResourceReady(resource));
  const unregistered = unready.filter(({ registered }) => !registered);
  const names = (list: readonly ResourceSummary[]): string => some(list.map(({ name }) => name));
  const [status, reason, message] =
    unregistered.length > 0
      ? ["False", "NotRegistered", `not registered with kubelet: ${names(unregistered)}`]
      : unready.length > 0
        ? ["False", "NoHealthyDevice", `there is no healthy device of ${names(unready)}`]
        : ["True", "DevicesReady", "every resource is registered with kubelet"];
  return { type: CONDITION, status, reason, message };
}
