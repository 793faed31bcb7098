export interface DeviceNode {
  readonly hostPath: string;
  readonly containerPath: string;
  /** Letters from `rwm`. */
  readonly permissions: string;
  /** Set where the kernel may renumber the node: a lasting name, unique in the resource, for a link to it. */
  readonly link?: string;
}

export interface Mount {
  readonly hostPath: string;
  readonly containerPath: string;
  readonly readOnly: boolean;
}

/** What a container needs in order to use a device. */
export interface ContainerEdits {
  readonly nodes: readonly DeviceNode[];
  readonly mounts: readonly Mount[];
  readonly env: Readonly<Record<string, string>>;
  readonly annotations: Readonly<Record<string, string>>;
  readonly cdiDevices: readonly string[];
}

export const NO_EDITS: ContainerEdits = { nodes: [], mounts: [], env: {}, annotations: {}, cdiDevices: [] };

export const ATTRIBUTES = [
  "subsystem",
  "devpath",
  "driver",
  "vendor",
  "product",
  "manufacturer",
  "model",
  "serial",
  "port",
  "pciAddress",
] as const;

export interface Device {
  /** Unique within a resource, and the same on every boot. */
  readonly id: string;
  /** Why the device is unhealthy; absent while it is healthy. */
  readonly unhealthyReason?: string;
  /** Set where the fault is only that it is held through another resource or node. */
  readonly busy?: boolean;
  readonly numaNodes: readonly number[];
  /** Facts for people and selectors. Hardware supplies them, so they are untrusted text. */
  readonly attributes: Readonly<Record<string, string>>;
  /** Overrides the resource's own count. */
  readonly replicas?: number;
  readonly nodes: readonly DeviceNode[];
  readonly mounts?: readonly Mount[];
  /** Paths that name the same hardware alike in every resource: devpaths where sysfs has them. */
  readonly hardware?: readonly string[];
}
