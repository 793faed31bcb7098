import type { JsonSchema } from "@valibot/to-json-schema";
import { NODE_ONLY_KEYS } from "../../src/cluster/offer-rules.ts";
import { SOURCE_KEYS } from "../../src/config/resource-schema.ts";

const MAX_RESOURCES = 256;
/** A CRD has no unions. A value that may have either of two types has to go without one, and keeps unknown keys. */
const UNTYPED = { type: undefined, "x-kubernetes-preserve-unknown-fields": true };
/** The one list of objects that is commonly written as a single one. */
const SINGLE_OR_LIST = "usb";

/** The config's `resources` as a structural schema, for the CRD. It has no defaults, so an offer stays as it was applied. */
export function offerResourcesSchema(resources: JsonSchema): object {
  const resource = structural(resources.items as JsonSchema, "");
  return {
    description: "The same as resources in the node's config.",
    type: "array",
    maxItems: MAX_RESOURCES,
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name"],
    items: {
      ...resource,
      properties: {
        ...resource.properties,
        name: { ...(resource.properties?.name as JsonSchema), pattern: "^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-\\w.]*$" },
      },
      oneOf: SOURCE_KEYS.map((key) => ({ required: [key] })),
    },
  };
}

function structural(schema: JsonSchema, path: string): JsonSchema {
  const { default: _, propertyNames, additionalProperties, properties, items, anyOf, required, ...rest } = schema;
  if (anyOf) {
    const [text, object] = anyOf as [JsonSchema, JsonSchema];
    return { ...structural(text, path), ...withoutUnknownKeys(structural(object, path)) };
  }
  if (items) {
    const item = structural(items as JsonSchema, path);
    if (path === SINGLE_OR_LIST) return { ...rest, ...withoutUnknownKeys(item), items: withoutUnknownKeys(item) };
    if (item.type === "string") return { ...rest, ...UNTYPED, pattern: item.pattern, items: item };
    return { ...rest, items: item };
  }
  const children = Object.entries(properties ?? {})
    .map(([key, child]) => ({ key, child: child as JsonSchema, below: path ? `${path}.${key}` : key }))
    .filter(({ below }) => !NODE_ONLY_KEYS.some((key) => below === `nvidia.${key}`));
  return {
    ...rest,
    ...(required?.length && { required }),
    ...(properties && {
      properties: Object.fromEntries(children.map(({ key, child, below }) => [key, structural(child, below)])),
    }),
    ...(typeof additionalProperties === "object" && { additionalProperties: structural(additionalProperties, path) }),
  };
}

/** Refuses an unknown key where pruning cannot: an object may have only as many keys as it has known ones. */
function withoutUnknownKeys(object: JsonSchema): JsonSchema {
  const subsets: string[][] = [[]];
  for (const key of Object.keys(object.properties ?? {})) subsets.push(...subsets.map((subset) => [...subset, key]));
  const anyOf = subsets.slice(1).map((required) => ({ required, maxProperties: required.length }));
  return { ...object, ...UNTYPED, anyOf };
}
