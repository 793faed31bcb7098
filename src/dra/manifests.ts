import type { V1DeviceClass } from "@kubernetes/client-node";
import { allow, roleManifests } from "../kube/rbac.ts";
import { driverNameOf } from "../model/names.ts";
import { DRA_GROUP, DRA_VERSION } from "./objects.ts";

const RIGHTS = {
  cluster: [
    allow(DRA_GROUP, ["resourceslices"], ["list", "watch", "create", "update", "delete"]),
    allow(DRA_GROUP, ["resourceclaims"], ["get"]),
    // The slices' owner reference needs the Node's UID.
    allow("", ["nodes"], ["get"]),
  ],
};

/** A DeviceClass for each resource, named as its driver is, and the agent's role. */
export function draManifests(namespace: string, resources: readonly string[]): object[] {
  const classes = resources.map(driverNameOf).map(
    (name): V1DeviceClass => ({
      apiVersion: DRA_VERSION,
      kind: "DeviceClass",
      metadata: { name },
      spec: { selectors: [{ cel: { expression: `device.driver == "${name}"` } }] },
    }),
  );
  return [...classes, ...roleManifests("dra", namespace, RIGHTS)];
}
