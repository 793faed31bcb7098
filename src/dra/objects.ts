import type { Kind, KubeObject } from "../kube/objects.ts";

export const DRA_GROUP = "resource.k8s.io";
export const DRA_VERSION = `${DRA_GROUP}/v1`;

export interface SliceDevice {
  readonly name: string;
  readonly attributes: Readonly<Record<string, { readonly string: string } | { readonly int: number }>>;
  readonly capacity?: Readonly<Record<string, { readonly value: string }>>;
}

export interface ResourceSlice extends KubeObject {
  readonly spec: {
    readonly driver: string;
    readonly nodeName: string;
    readonly pool: { readonly name: string; readonly generation: number; readonly resourceSliceCount: number };
    readonly devices?: readonly SliceDevice[];
  };
}

interface AllocatedDevice {
  /** `request`, or `request/subrequest`. */
  readonly request: string;
  readonly driver: string;
  readonly pool: string;
  readonly device: string;
  readonly adminAccess?: boolean;
}

export interface ResourceClaim extends KubeObject {
  readonly status?: {
    readonly allocation?: {
      readonly devices?: {
        readonly results?: readonly AllocatedDevice[];
        readonly config?: readonly { readonly opaque?: { readonly driver: string } }[];
      };
    };
  };
}

export const SLICE: Kind<ResourceSlice> = { apiVersion: DRA_VERSION, kind: "ResourceSlice", plural: "resourceslices" };
export const CLAIM: Kind<ResourceClaim> = { apiVersion: DRA_VERSION, kind: "ResourceClaim", plural: "resourceclaims" };
