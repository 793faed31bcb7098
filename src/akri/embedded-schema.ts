import type { V1JSONSchemaProps } from "@kubernetes/client-node";
import type { Wire } from "../kube/objects.ts";
import types from "./kubernetes-types.schema.json";

type Schema = Wire<V1JSONSchemaProps>;

const ANYTHING = { "x-kubernetes-preserve-unknown-fields": true };
const SCALARS: Record<string, Schema> = {
  string: { type: "string" },
  Date: { type: "string" },
  number: { type: "integer" },
  boolean: { type: "boolean" },
  IntOrString: { "x-kubernetes-int-or-string": true },
};

/** The schema of one of Kubernetes' own types, so that the API server refuses a misspelt field. It requires none. */
export function schemaOf(type: string): Schema {
  if (type.endsWith("[]")) return { type: "array", items: schemaOf(type.slice(0, -2)) };
  if (type.endsWith("{}")) return { type: "object", additionalProperties: schemaOf(type.slice(0, -2)) };
  const fields = (types as Record<string, Record<string, string>>)[type];
  if (!fields) return SCALARS[type] ?? ANYTHING;
  return {
    type: "object",
    properties: Object.fromEntries(Object.entries(fields).map(([name, own]) => [name, schemaOf(own)])),
  };
}
