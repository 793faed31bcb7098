import type { JsonSchema } from "@valibot/to-json-schema";

/** Editors apply YAML's own types before they validate, so the schema must allow what the config reader converts. */
function asReaderAllows(schema: JsonSchema, typesText: boolean): JsonSchema {
  const { description, default: fallback, ...rest } = schema;
  const notes = { description, default: fallback };
  if (rest.type === "array" && typeof rest.items === "object" && !Array.isArray(rest.items)) {
    return { ...notes, anyOf: [rest, rest.items, ...(rest.minItems ? [] : [{ type: "null" } as const])] };
  }
  if (typesText && rest.type === "string" && !rest.enum) return { ...schema, type: ["string", "number", "boolean"] };
  return schema;
}

/** With `typesText`, a number or a flag may stand for text. That is safe only where the reader sees it as written. */
export function relaxed(schema: unknown, typesText: boolean): unknown {
  if (Array.isArray(schema)) return schema.map((item) => relaxed(item, typesText));
  if (typeof schema !== "object" || schema === null) return schema;
  const entries = Object.entries(schema).map(([key, value]) => [key, relaxed(value, typesText)]);
  return asReaderAllows(Object.fromEntries(entries), typesText);
}
