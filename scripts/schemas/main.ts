// Writes the schemas that are derived from others: for editors, the CRDs and the Helm chart.

import { type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import { FileSchema } from "../../src/config/schema.ts";
import { relaxed } from "./editor.ts";
import { kubernetesTypes } from "./kubernetes-types.ts";
import { offerResourcesSchema } from "./offer.ts";

const config = toJsonSchema(FileSchema, { typeMode: "input", ignoreActions: ["raw_check", "trim", "not_value"] });
const { $schema } = config;

const documents = {
  "docs/config.schema.json": { $schema, title: "devplugd config", ...(relaxed(config, true) as JsonSchema) },
  // Helm has turned an unquoted 0403 into 259 by the time that the agent would read it.
  "packaging/chart/values.schema.json": {
    $schema,
    type: "object",
    properties: {
      mode: { enum: ["host", "pod"] },
      config: { ...(relaxed(config, false) as JsonSchema), $schema: undefined },
    },
  },
  "src/cluster/resources.schema.json": offerResourcesSchema(config.properties?.resources as JsonSchema),
  "src/akri/kubernetes-types.schema.json": kubernetesTypes(["V1PodSpec", "V1JobSpec", "V1ServiceSpec"]),
};
for (const [path, document] of Object.entries(documents)) {
  await Bun.write(path, `${JSON.stringify(document, undefined, 2)}\n`);
}
