import type { V1Node } from "@kubernetes/client-node";
import type { Kind, Stored } from "./objects.ts";

export type Node = Stored<V1Node>;

export const NODE: Kind<Node> = { apiVersion: "v1", kind: "Node", plural: "nodes" };
