import type { V1ObjectMeta, V1OwnerReference } from "@kubernetes/client-node";

/** The library spells the field `int` as `_int`, and `x-kubernetes-map-type` with underscores. */
type WireName<Field> = Field extends `_${infer Name}`
  ? Name
  : Field extends `${infer Head}_${infer Tail}`
    ? `${Head}-${WireName<Tail>}`
    : Field;

/** A type of @kubernetes/client-node as it is in JSON, where a `Date` is a string. */
export type Wire<T> = T extends Date
  ? string
  : T extends readonly (infer Item)[]
    ? readonly Wire<Item>[]
    : T extends object
      ? { readonly [Field in keyof T as WireName<Field>]: Wire<T[Field]> }
      : T;

/** Where an object is. `namespace` is absent for one that belongs to the whole cluster. */
export interface Ref {
  readonly namespace?: string;
  readonly name: string;
}

export type Labels = Readonly<Record<string, string>>;

export type OwnerReference = Wire<V1OwnerReference>;

/** Every object read from the server has a name, a UID and a version. */
export interface Metadata extends Wire<V1ObjectMeta> {
  readonly name: string;
  readonly uid: string;
  readonly resourceVersion: string;
}

export interface KubeObject {
  readonly metadata: Metadata;
}

/** One of Kubernetes' own objects, as the server returns it. */
export type Stored<T> = Omit<Wire<T>, "metadata"> & KubeObject;

/** An object to be written: the server fills in the rest. */
export type Draft<T extends KubeObject> = { readonly metadata: Ref & Partial<Metadata> } & {
  readonly [Field in Exclude<keyof T, "metadata">]?: Partial<T[Field]>;
};

/** A type of object, and where the server keeps it. */
export interface Kind<T extends KubeObject = KubeObject> {
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
  /** Never set; it only carries the type. */
  readonly object?: T;
}

export function keyOf({ namespace, name }: Ref): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function refOf(key: string): Ref {
  const slash = key.indexOf("/");
  return slash < 0 ? { name: key } : { namespace: key.slice(0, slash), name: key.slice(slash + 1) };
}

export function controlledBy({ apiVersion, kind }: Kind, { metadata: { name, uid } }: KubeObject): OwnerReference {
  return { apiVersion, kind, name, uid, controller: true };
}

export function controllerOf({ metadata }: KubeObject): OwnerReference | undefined {
  return metadata.ownerReferences?.find((owner) => owner.controller);
}

/** Saves memory: `managedFields` is often more than half of an object. */
export function withoutManagedFields<T extends KubeObject>(object: T): T {
  return { ...object, metadata: { ...object.metadata, managedFields: undefined } };
}
