import * as v from "valibot";
import { keyOf } from "../../kube/objects.ts";
import { isVariable } from "../../model/discovered.ts";
import { resourceNameError } from "../../model/names.ts";
import { instanceHash, instanceName, resourceName } from "../names.ts";
import type { Configuration, DiscoveryProperty } from "../objects.ts";

/** Every slot is a device in kubelet's list, and may be a key in the Instance's `deviceUsage`. */
const MAX_CAPACITY = 10_000;
/** Each Secret or ConfigMap costs every node a watch. */
const MAX_SOURCES = 32;

const Reference = v.object({
  property: v.string(),
  kind: v.picklist(["Secret", "ConfigMap"]),
  from: v.object({ namespace: v.string(), name: v.string() }),
  key: v.string(),
  optional: v.boolean(),
});

/** The key of a Secret or ConfigMap that holds a discovery property's value. */
export type Reference = v.InferOutput<typeof Reference>;

export const ParsedSpec = v.object({
  handler: v.object({
    name: v.string(),
    details: v.string(),
    properties: v.record(v.string(), v.string()),
    references: v.optional(v.array(Reference), []),
  }),
  capacity: v.number(),
  brokerProperties: v.record(v.string(), v.string()),
});

/** The fields of a Configuration's spec that the agent uses, validated and with Akri's defaults. */
export type ParsedSpec = v.InferOutput<typeof ParsedSpec>;

export function parseSpec({ metadata, spec }: Configuration): ParsedSpec {
  const { discoveryHandler, capacity = 1, brokerProperties = {} } = spec ?? {};
  if (resourceNameError(resourceName(instanceName(metadata.name, instanceHash(""))))) {
    throw new Error("the name is limited to 56 characters, so that those of its Instances can name a resource");
  }
  if (!discoveryHandler?.name) throw new Error("discoveryHandler.name is missing");
  if (!Number.isInteger(capacity) || capacity < 0 || capacity > MAX_CAPACITY) {
    throw new Error(`capacity must be from 0 to ${MAX_CAPACITY}, not ${capacity}`);
  }
  const error = variablesError(brokerProperties);
  if (error) throw new Error(`brokerProperties: ${error}`);

  const { name, discoveryDetails: details = "", discoveryProperties } = discoveryHandler;
  const handler = { name, details, ...propertiesOf(discoveryProperties ?? []) };
  return { handler, capacity, brokerProperties };
}

/** The reason why these cannot be environment variables, or undefined if they can. */
export function variablesError(variables: Readonly<Record<string, string>>): string | undefined {
  const [bad] = Object.entries(variables).find(([name, value]) => !isVariable(name, value)) ?? [];
  return bad === undefined ? undefined : `${JSON.stringify(bad.slice(0, 80))} cannot be passed as a variable`;
}

function propertiesOf(all: readonly DiscoveryProperty[]): Pick<ParsedSpec["handler"], "properties" | "references"> {
  const latest = [...new Map(all.map((property) => [property.name, property])).values()];
  const literals = latest.filter(({ valueFrom }) => !valueFrom).map(({ name, value }) => [name, value ?? ""]);
  const references = latest.filter(({ valueFrom }) => valueFrom).map(referenceOf);
  if (new Set(references.map(sourceOf)).size > MAX_SOURCES) {
    throw new Error(`discoveryProperties are limited to ${MAX_SOURCES} Secrets and ConfigMaps`);
  }
  return { properties: Object.fromEntries(literals), references };
}

function referenceOf({ name: property, valueFrom }: DiscoveryProperty): Reference {
  const ref = valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef;
  const refuse = (error: string): Error => new Error(`discoveryProperties: ${property}: ${error}`);
  if (!ref) throw refuse("valueFrom needs a secretKeyRef or a configMapKeyRef");
  // As in Akri, the namespace defaults to `default`, not to the Configuration's own.
  const { name, namespace = "default", key = "", optional = false } = ref;
  if (![name, namespace].every((text) => /^[a-z0-9][-a-z0-9.]{0,252}$/.test(text))) {
    throw refuse("the name or namespace is not one that Kubernetes allows");
  }
  if (!/^[-.\w]{1,253}$/.test(key)) throw refuse("key is missing, or is not one that Kubernetes allows");
  return { property, kind: valueFrom?.secretKeyRef ? "Secret" : "ConfigMap", from: { namespace, name }, key, optional };
}

/** Names the referenced object, as in "Secret default/cameras". */
export function sourceOf({ kind, from }: Reference): string {
  return `${kind} ${keyOf(from)}`;
}
