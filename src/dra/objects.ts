import type { ResourceV1ResourceClaim, V1Device, V1ResourceSlice } from "@kubernetes/client-node";
import type { Kind, Stored, Wire } from "../kube/objects.ts";

export const DRA_GROUP = "resource.k8s.io";
export const DRA_VERSION = `${DRA_GROUP}/v1`;

export type SliceDevice = Wire<V1Device>;
export type ResourceSlice = Stored<V1ResourceSlice>;
export type ResourceClaim = Stored<ResourceV1ResourceClaim>;

export const SLICE: Kind<ResourceSlice> = { apiVersion: DRA_VERSION, kind: "ResourceSlice", plural: "resourceslices" };
export const CLAIM: Kind<ResourceClaim> = { apiVersion: DRA_VERSION, kind: "ResourceClaim", plural: "resourceclaims" };
