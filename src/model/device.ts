export interface DeviceNode {
  readonly hostPath: string;
  readonly containerPath: string;
  /** Letters from `rwm`. */
  readonly permissions: string;
  /** Set if the kernel may renumber the node. It names the symlink that Allocate returns instead; see `Links`. */
  readonly link?: string;
  /** Set if programs take the node's name from sysfs or a listing, so that its container path must follow the kernel. */
  readonly followsName?: boolean;
  readonly owner?: Owner;
}

/** The owner and mode of a node in the container. What is left out is as on the host. */
export interface Owner {
  readonly uid?: number;
  readonly gid?: number;
  readonly mode?: number;
}

export interface Symlink {
  readonly path: string;
  readonly target: string;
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
  /** Only a CDI spec can carry these. */
  readonly symlinks?: readonly Symlink[];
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
  "cpu",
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
  /** The host's links that come with it. One that leads to a node of the device has that node's host path as its target. */
  readonly symlinks?: readonly Symlink[];
  /** Hardware keys: paths, usually sysfs devpaths, that are the same whichever resource finds the hardware. */
  readonly hardware?: readonly string[];
}
