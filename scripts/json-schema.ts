// Writes the config's JSON Schema, for editors, from the schema that validates it.

import { type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import { FileSchema } from "../src/config/schema.ts";

/** Editors apply YAML's own types before they validate, so the schema must allow what the config reader converts. */
function asReaderAllows(schema: JsonSchema): JsonSchema {
  const { description, default: fallback, ...rest } = schema;
  const notes = { description, default: fallback };
  if (rest.type === "array" && typeof rest.items === "object" && !Array.isArray(rest.items)) {
    return { ...notes, anyOf: [rest, rest.items, ...(rest.minItems ? [] : [{ type: "null" } as const])] };
  }
  if (rest.type === "string" && !rest.enum) return { ...schema, type: ["string", "number", "boolean"] };
  return schema;
}

function relax(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(relax);
  if (typeof schema !== "object" || schema === null) return schema;
  return asReaderAllows(Object.fromEntries(Object.entries(schema).map(([key, value]) => [key, relax(value)])));
}

const schema = toJsonSchema(FileSchema, { typeMode: "input", ignoreActions: ["raw_check", "trim", "not_value"] });
const document = { $schema: schema.$schema, title: "devplugd config", ...(relax(schema) as JsonSchema) };
await Bun.write("docs/config.schema.json", `${JSON.stringify(document, undefined, 2)}\n`);
