import type { Kind, KubeObject } from "../kube/objects.ts";

export const AKRI_GROUP = "akri.sh";

/** A PodSpec, JobSpec or ServiceSpec as its author wrote it. The server stores it unchecked. */
export type EmbeddedSpec = Readonly<Record<string, unknown>>;

interface KeyRef {
  readonly name: string;
  readonly key?: string;
  readonly namespace?: string;
  readonly optional?: boolean;
}

export interface DiscoveryProperty {
  readonly name: string;
  readonly value?: string | null;
  readonly valueFrom?: { readonly secretKeyRef?: KeyRef; readonly configMapKeyRef?: KeyRef } | null;
}

/** The CRD requires nothing and has no defaults. */
interface ConfigurationSpec {
  readonly discoveryHandler?: {
    readonly name?: string;
    readonly discoveryDetails?: string;
    readonly discoveryProperties?: readonly DiscoveryProperty[] | null;
  };
  readonly capacity?: number;
  readonly brokerSpec?: {
    readonly brokerPodSpec?: EmbeddedSpec | null;
    readonly brokerJobSpec?: EmbeddedSpec | null;
  } | null;
  readonly instanceServiceSpec?: EmbeddedSpec | null;
  readonly configurationServiceSpec?: EmbeddedSpec | null;
  readonly brokerProperties?: Readonly<Record<string, string>>;
}

export interface Configuration extends KubeObject {
  readonly spec?: ConfigurationSpec;
}

export interface InstanceSpec {
  readonly configurationName: string;
  readonly cdiName: string;
  readonly capacity: number;
  readonly brokerProperties?: Readonly<Record<string, string>>;
  readonly shared?: boolean;
  readonly nodes?: readonly string[];
  /** By slot name; see `decodeUsage`. */
  readonly deviceUsage?: Readonly<Record<string, string>>;
}

export interface Instance extends KubeObject {
  readonly spec: InstanceSpec;
}

const apiVersion = `${AKRI_GROUP}/v0`;
export const CONFIGURATION: Kind<Configuration> = { apiVersion, kind: "Configuration", plural: "configurations" };
export const INSTANCE: Kind<Instance> = { apiVersion, kind: "Instance", plural: "instances" };

/**
 * Fills in a missing spec. The CRD allows that, and applying a finalizer to a deleted Instance creates
 * such an object.
 */
export function withSpec(instance: Instance): Instance {
  return instance.spec ? instance : { ...instance, spec: { configurationName: "", cdiName: "", capacity: 0 } };
}

/** Who holds a slot: a node, through the Instance's own resource or through a device ID of the Configuration's. */
export type Usage =
  | { readonly level: "instance"; readonly node: string }
  | { readonly level: "configuration"; readonly node: string; readonly deviceId: string };

export function encodeUsage(usage: Usage): string {
  return usage.level === "instance" ? usage.node : `C:${usage.deviceId}:${usage.node}`;
}

/**
 * Undefined for a free slot. In the older form, `C:0:<node>`, the device ID is the bare number. A value of no known
 * form is held by a node of that name, so it never counts as free.
 */
export function decodeUsage(value: string | undefined): Usage | undefined {
  if (!value) return undefined;
  const [, deviceId, node] = /^C:([^:]+):([^:]+)$/.exec(value) ?? [];
  return deviceId && node ? { level: "configuration", node, deviceId } : { level: "instance", node: value };
}
