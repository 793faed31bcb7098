import type { V1PodStatus } from "@kubernetes/client-node";
import { controllerOf, type Kind, type KubeObject, keyOf, type Ref, type Wire } from "../../kube/objects.ts";
import { POD as CORE_POD } from "../../kube/pod.ts";
import { AKRI_GROUP, type EmbeddedSpec } from "../objects.ts";

export const CONTROLLER_LABEL = "controller";
export const CONFIGURATION_LABEL = `${AKRI_GROUP}/configuration`;
export const INSTANCE_LABEL = `${AKRI_GROUP}/instance`;
export const NODE_LABEL = `${AKRI_GROUP}/target-node`;
/**
 * Records which spec an object was made from. Its own spec cannot be compared, since defaults and
 * admission change it.
 */
export const SPEC_HASH_ANNOTATION = "devplugd/spec-hash";

/** A Pod, Job or Service made for an Instance or a Configuration. Its spec is the user's, so it can have any shape. */
export interface Dependent extends KubeObject {
  readonly spec?: EmbeddedSpec;
  readonly status?: Pick<Wire<V1PodStatus>, "phase" | "startTime">;
}

export const POD = CORE_POD as Kind as Kind<Dependent>;
export const JOB: Kind<Dependent> = { apiVersion: "batch/v1", kind: "Job", plural: "jobs" };
export const SERVICE: Kind<Dependent> = { apiVersion: "v1", kind: "Service", plural: "services" };

/** Names an Instance or a Configuration by kind, namespace and name, without its UID. */
export type OwnerKey = `${"Instance" | "Configuration"} ${string}`;

export function ownerKey(kind: "Instance" | "Configuration", ref: Ref): OwnerKey {
  return `${kind} ${keyOf(ref)}`;
}

export function splitOwnerKey(owner: OwnerKey): { readonly isInstance: boolean; readonly key: string } {
  return { isInstance: owner.startsWith("Instance "), key: owner.slice(owner.indexOf(" ") + 1) };
}

/** Undefined for an object that is not Akri's. Without an owner reference, as after a restore, the labels decide. */
export function ownerKeyOf(dependent: Dependent): OwnerKey | undefined {
  const { namespace, labels = {} } = dependent.metadata;
  if (labels[CONTROLLER_LABEL] !== AKRI_GROUP) return undefined;
  const owner = controllerOf(dependent);
  if (owner) {
    const { apiVersion, kind, name } = owner;
    const isAkris = apiVersion.startsWith(`${AKRI_GROUP}/`) && (kind === "Instance" || kind === "Configuration");
    return isAkris ? ownerKey(kind, { namespace, name }) : undefined;
  }
  const [instance, configuration] = [labels[INSTANCE_LABEL], labels[CONFIGURATION_LABEL]];
  if (instance) return ownerKey("Instance", { namespace, name: instance });
  return configuration ? ownerKey("Configuration", { namespace, name: configuration }) : undefined;
}

export function hasEnded({ status }: Dependent): boolean {
  return status?.phase === "Succeeded" || status?.phase === "Failed";
}
