import { allow } from "../kube/rbac.ts";
import { DEVICE_OFFER, GROUP } from "./objects.ts";
import resources from "./resources.schema.json";

const RBAC = "rbac.authorization.k8s.io";
const ROLE = "devplugd-offers";

const string = { type: "string" };
const requirement = {
  type: "object",
  required: ["key", "operator"],
  properties: {
    key: string,
    operator: { ...string, enum: ["In", "NotIn", "Exists", "DoesNotExist"] },
    values: { type: "array", items: string },
  },
};
const nodeSelector = {
  description: "The nodes that offer these resources. Default: all.",
  type: "object",
  properties: {
    matchLabels: { type: "object", additionalProperties: string },
    matchExpressions: { type: "array", items: requirement },
  },
};

/** The CRD of DeviceOffer, and the right of every node to read those. Kubelet's identity has all other rights already. */
export function clusterManifests(): object[] {
  const { kind, plural } = DEVICE_OFFER;
  const spec = { type: "object", required: ["resources"], properties: { nodeSelector, resources } };
  const openAPIV3Schema = {
    description: "Hardware that nodes offer to pods.",
    type: "object",
    required: ["spec"],
    properties: { spec },
  };
  const additionalPrinterColumns = [
    { name: "Selector", type: "string", jsonPath: ".spec.nodeSelector" },
    { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" },
  ];
  const role = { apiVersion: `${RBAC}/v1`, metadata: { name: ROLE } };
  return [
    {
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: `${plural}.${GROUP}` },
      spec: {
        group: GROUP,
        scope: "Cluster",
        names: { kind, plural, singular: kind.toLowerCase() },
        versions: [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema }, additionalPrinterColumns }],
      },
    },
    { ...role, kind: "ClusterRole", rules: [allow(GROUP, [plural], ["get", "list", "watch"])] },
    {
      ...role,
      kind: "ClusterRoleBinding",
      roleRef: { apiGroup: RBAC, kind: "ClusterRole", name: ROLE },
      subjects: [{ apiGroup: RBAC, kind: "Group", name: "system:nodes" }],
    },
  ];
}
