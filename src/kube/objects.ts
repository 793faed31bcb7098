/** Where an object is. `namespace` is absent for one that belongs to the whole cluster. */
export interface Ref {
  readonly namespace?: string;
  readonly name: string;
}

export type Labels = Readonly<Record<string, string>>;

export interface OwnerReference {
  readonly apiVersion: string;
  readonly kind: string;
  readonly name: string;
  readonly uid: string;
  readonly controller?: boolean;
  readonly blockOwnerDeletion?: boolean;
}

interface ManagedFields {
  readonly manager?: string;
  readonly operation?: "Apply" | "Update";
  readonly fieldsV1?: object;
}

/** Every object read from the server has these. */
export interface Metadata extends Ref {
  readonly uid: string;
  readonly resourceVersion: string;
  readonly generation?: number;
  readonly creationTimestamp?: string;
  readonly deletionTimestamp?: string;
  readonly labels?: Labels;
  readonly annotations?: Labels;
  readonly finalizers?: readonly string[];
  readonly ownerReferences?: readonly OwnerReference[];
  readonly managedFields?: readonly ManagedFields[];
}

export interface KubeObject {
  readonly metadata: Metadata;
}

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

/** The record of who wrote which field is often the larger half of an object. */
export function withoutManagedFields<T extends KubeObject>(object: T): T {
  return { ...object, metadata: { ...object.metadata, managedFields: undefined } };
}
