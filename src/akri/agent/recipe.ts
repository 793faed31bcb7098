import * as v from "valibot";
import { resourceNameFault } from "../../model/names.ts";
import { instanceHash, instanceName, resourceName } from "../names.ts";
import type { Configuration, DiscoveryProperty } from "../objects.ts";

/** Every slot is a device in kubelet's list, and may be a key of the Instance. */
const MAX_CAPACITY = 10_000;

export const Recipe = v.object({
  handler: v.object({ name: v.string(), details: v.string(), properties: v.record(v.string(), v.string()) }),
  capacity: v.number(),
  brokerProperties: v.record(v.string(), v.string()),
});

/** The part of a Configuration's spec that concerns the agent, checked and with Akri's defaults. */
export type Recipe = v.InferOutput<typeof Recipe>;

export function recipeOf({ metadata, spec }: Configuration): Recipe {
  const { discoveryHandler, capacity = 1, brokerProperties = {} } = spec ?? {};
  if (resourceNameFault(resourceName(instanceName(metadata.name, instanceHash(""))))) {
    throw new Error("the name is limited to 56 characters, so that those of its Instances can name a resource");
  }
  if (!discoveryHandler?.name) throw new Error("discoveryHandler.name is missing");
  if (!Number.isInteger(capacity) || capacity < 0 || capacity > MAX_CAPACITY) {
    throw new Error(`capacity must be from 0 to ${MAX_CAPACITY}, not ${capacity}`);
  }
  const fault = variablesFault(brokerProperties);
  if (fault) throw new Error(`brokerProperties: ${fault}`);

  const properties = Object.fromEntries((discoveryHandler.discoveryProperties ?? []).map(literal));
  const handler = { name: discoveryHandler.name, details: discoveryHandler.discoveryDetails ?? "", properties };
  return { handler, capacity, brokerProperties };
}

/** Why these could not be a container's environment, if they could not. */
export function variablesFault(variables: Readonly<Record<string, string>>): string | undefined {
  const [bad] =
    Object.entries(variables).find(([name, value]) => !/^[^=\0]+$/.test(name) || value.includes("\0")) ?? [];
  return bad === undefined ? undefined : `${JSON.stringify(bad.slice(0, 80))} cannot be passed as a variable`;
}

function literal({ name, value, valueFrom }: DiscoveryProperty): [string, string] {
  if (valueFrom) throw new Error(`discoveryProperties: ${name} has valueFrom, and only value is supported`);
  return [name, value ?? ""];
}
