import type { V1Pod } from "@kubernetes/client-node";
import type { Kind, Stored } from "./objects.ts";

export type Pod = Stored<V1Pod>;

export const POD: Kind<Pod> = { apiVersion: "v1", kind: "Pod", plural: "pods" };

/** The UID that kubelet knows. A static pod has another than its mirror has. */
export function uidOnNode({ metadata }: Pod): string {
  return metadata.annotations?.["kubernetes.io/config.mirror"] ?? metadata.uid;
}
