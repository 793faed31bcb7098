import type { Kind, KubeObject } from "./objects.ts";

export interface Node extends KubeObject {
  readonly status?: {
    readonly capacity?: Readonly<Record<string, string>>;
    readonly conditions?: readonly { readonly type: string; readonly status: string }[];
  };
}

export const NODE: Kind<Node> = { apiVersion: "v1", kind: "Node", plural: "nodes" };
