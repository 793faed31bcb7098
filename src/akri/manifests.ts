import type {
  V1CustomResourceColumnDefinition,
  V1CustomResourceDefinition,
  V1JSONSchemaProps,
} from "@kubernetes/client-node";
import type { Kind, Wire } from "../kube/objects.ts";
import { allow, type Rights, roleManifests } from "../kube/rbac.ts";
import { schemaOf } from "./embedded-schema.ts";
import { AKRI_GROUP, CONFIGURATION, INSTANCE } from "./objects.ts";

export const CONTROLLER_LEASE = "devplugd-akri-controller";

const REPORT = allow("", ["events"], ["create", "patch"]);
const READ_PROPERTIES = allow("", ["secrets", "configmaps"], ["list", "watch"]);

const AGENT_RIGHTS: Rights = {
  cluster: [
    allow(AKRI_GROUP, ["configurations"], ["get", "list", "watch", "patch"]),
    allow(AKRI_GROUP, ["instances"], ["get", "list", "watch", "create", "patch", "delete"]),
    REPORT,
  ],
};

const CONTROLLER_RIGHTS: Rights = {
  cluster: [
    allow(AKRI_GROUP, ["configurations"], ["list", "watch", "patch"]),
    allow(AKRI_GROUP, ["instances"], ["list", "watch", "patch", "delete"]),
    // The OwnerReferencesPermissionEnforcement admission plugin requires this for blockOwnerDeletion.
    allow(AKRI_GROUP, ["configurations/finalizers", "instances/finalizers"], ["update"]),
    allow("", ["pods"], ["get", "list", "watch", "create", "patch", "delete"]),
    allow("", ["services"], ["get", "list", "watch", "create", "update", "patch", "delete"]),
    allow("batch", ["jobs"], ["get", "list", "watch", "create", "patch", "delete"]),
    allow("", ["nodes"], ["list", "watch"]),
    REPORT,
  ],
  local: [
    // RBAC cannot limit a create by name.
    allow("coordination.k8s.io", ["leases"], ["create"]),
    { ...allow("coordination.k8s.io", ["leases"], ["get", "update"]), resourceNames: [CONTROLLER_LEASE] },
  ],
};

type Schema = Wire<V1JSONSchemaProps>;
type Column = V1CustomResourceColumnDefinition;

const string = { type: "string" };
const stringMap = { type: "object", additionalProperties: string };
const embedded = (type: string): Schema => ({ ...schemaOf(type), nullable: true });

const object = (properties: Schema["properties"], more: Schema = {}): Schema => ({
  type: "object",
  ...more,
  properties,
});
const exactlyOneOf = (...fields: string[]): Schema => ({ oneOf: fields.map((field) => ({ required: [field] })) });

const keyRef = object(
  { name: string, key: string, namespace: string, optional: { type: "boolean" } },
  { required: ["name"] },
);

const discoveryProperty = object(
  {
    name: { ...string, pattern: "^[_A-Za-z][_A-Za-z0-9]*$" },
    value: { ...string, nullable: true },
    valueFrom: object(
      { secretKeyRef: keyRef, configMapKeyRef: keyRef },
      { nullable: true, ...exactlyOneOf("secretKeyRef", "configMapKeyRef") },
    ),
  },
  { required: ["name"], ...exactlyOneOf("value", "valueFrom") },
);

/** CEL cannot parse YAML, so this looks only for the one key that udev's details need, followed by the start of a list. */
const udevDetailsRule = {
  rule: String.raw`self.name != 'udev' || !has(self.discoveryDetails) || self.discoveryDetails == '' || self.discoveryDetails.matches(r'udevRules.?\s*:\s*(#.*\s*)*[-[&*!]')`,
  message: "the discoveryDetails of udev need udevRules, as a list",
};

const configurationSpec = object({
  discoveryHandler: object(
    {
      name: string,
      discoveryDetails: { ...string, maxLength: 262_144 },
      discoveryProperties: { type: "array", nullable: true, items: discoveryProperty },
    },
    { required: ["name"], "x-kubernetes-validations": [udevDetailsRule] },
  ),
  capacity: { type: "integer", minimum: 0 },
  brokerSpec: object({ brokerPodSpec: embedded("V1PodSpec"), brokerJobSpec: embedded("V1JobSpec") }),
  instanceServiceSpec: embedded("V1ServiceSpec"),
  configurationServiceSpec: embedded("V1ServiceSpec"),
  brokerProperties: stringMap,
});

// The list and map types let each node's field manager own single entries, so two applies for one slot conflict.
const instanceSpec = object(
  {
    configurationName: string,
    cdiName: string,
    capacity: { type: "integer", minimum: 0 },
    brokerProperties: { ...stringMap, default: {} },
    shared: { type: "boolean", default: false },
    nodes: { type: "array", items: string, default: [], "x-kubernetes-list-type": "set" },
    deviceUsage: { ...stringMap, default: {}, "x-kubernetes-map-type": "granular" },
  },
  { required: ["configurationName", "cdiName", "capacity"] },
);

function column(name: string, type: string, jsonPath: string): Column {
  return { name, type, jsonPath };
}

function definition(
  { kind, plural }: Kind,
  shortName: string,
  spec: Schema,
  columns: readonly Column[],
): Wire<V1CustomResourceDefinition> {
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${AKRI_GROUP}` },
    spec: {
      group: AKRI_GROUP,
      scope: "Namespaced",
      names: { kind, plural, singular: kind.toLowerCase(), shortNames: [shortName], categories: ["all"] },
      versions: [
        {
          name: "v0",
          served: true,
          storage: true,
          schema: { openAPIV3Schema: object({ spec }) },
          additionalPrinterColumns: [...columns, column("Age", "date", ".metadata.creationTimestamp")],
        },
      ],
    },
  };
}

/**
 * Everything that a cluster needs before an agent or the controller can run. The accounts go in `namespace`. Agents may
 * read Secrets and ConfigMaps in `secretNamespaces` and nowhere else.
 */
export function akriManifests(namespace: string, secretNamespaces: readonly string[] = []): object[] {
  const within = { purpose: "secrets", namespaces: [...new Set(secretNamespaces)], rules: [READ_PROPERTIES] };
  return [
    definition(CONFIGURATION, "akric", configurationSpec, [column("Capacity", "string", ".spec.capacity")]),
    definition(INSTANCE, "akrii", instanceSpec, [
      column("Config", "string", ".spec.configurationName"),
      column("Shared", "boolean", ".spec.shared"),
      column("Nodes", "string", ".spec.nodes"),
    ]),
    ...roleManifests("akri-agent", namespace, { ...AGENT_RIGHTS, within }),
    ...roleManifests("akri-controller", namespace, CONTROLLER_RIGHTS),
  ];
}
