export interface DeviceNode {
  readonly hostPath: string;
  readonly containerPath: string;
  /** Letters from `rwm`. */
  readonly permissions: string;
  /** Set if the kernel may renumber the node. It names the symlink that Allocate returns instead; see `Links`. */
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
  /** Set if it is unhealthy only because it is held through another resource or node. */
  readonly busy?: boolean;
  readonly numaNodes: readonly number[];
  /** Shown by `status` and published for DRA selectors. Hardware supplies them, so they are untrusted text. */
  readonly attributes: Readonly<Record<string, string>>;
  /** Overrides the resource's `replicas`. */
  readonly replicas?: number;
  readonly nodes: readonly DeviceNode[];
  readonly mounts?: readonly Mount[];
  /** Hardware keys: paths, usually sysfs devpaths, that are the same whichever resource finds the hardware. */
  readonly hardware?: readonly string[];
}
