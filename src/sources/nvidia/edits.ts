import { join } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { ContainerEdits, Device, DeviceNode, Mount } from "../../model/device.ts";

export const CDI_VENDOR = "k8s.device-plugin.nvidia.com";
export const CONTROL_NODES = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];
const LIST_DIRECTORY = "/var/run/nvidia-container-devices";

export function devRootOf({ devRoot, driverRoot }: NvidiaSettings): string {
  return devRoot ?? driverRoot;
}

export function toNode(settings: NvidiaSettings, containerPath: string): DeviceNode {
  return { hostPath: join(devRootOf(settings), containerPath), containerPath, permissions: "rw" };
}

export function imexNode(settings: NvidiaSettings, channel: number): DeviceNode {
  return toNode(settings, `/dev/nvidia-caps-imex-channels/channel${channel}`);
}

/** The host paths that a container gets only if they exist. */
export function optionalPaths(settings: NvidiaSettings): string[] {
  const channels = settings.imex.channels.map((channel) => imexNode(settings, channel));
  return [...CONTROL_NODES.map((path) => toNode(settings, path)), ...channels].map(({ hostPath }) => hostPath);
}

export function presentImexChannels(settings: NvidiaSettings, present: ReadonlySet<string>): number[] {
  return settings.imex.channels.filter((channel) => present.has(imexNode(settings, channel).hostPath));
}

export function usesCdi({ listStrategy }: NvidiaSettings): boolean {
  return listStrategy.some((strategy) => strategy.startsWith("cdi-"));
}

export function passesNodes({ passDeviceSpecs, listStrategy }: NvidiaSettings): boolean {
  return passDeviceSpecs && listStrategy.some((strategy) => !strategy.startsWith("cdi-"));
}

/** The UUID or index by which NVIDIA's container runtime identifies a device. */
export function runtimeId({ id, attributes }: Device, { idStrategy }: NvidiaSettings): string {
  const name = idStrategy === "index" ? attributes.index : attributes.uuid;
  if (name === undefined) throw new Error(`${id} has not been found`);
  return name;
}

/** The directories that NVIDIA's MPS control daemon keeps for a resource. */
export function mpsMounts(resource: string, mpsRoot: string): [pipe: Mount, shm: Mount] {
  return [
    { hostPath: join(mpsRoot, resource, "pipe"), containerPath: `/mps/${resource}/pipe`, readOnly: false },
    { hostPath: join(mpsRoot, "shm"), containerPath: "/dev/shm", readOnly: false },
  ];
}

/**
 * Builds the Allocate reply of NVIDIA's plugin. `cdiExtras` are CDI devices for every container, as `class=name`, and
 * `present` has those of `optionalPaths` that exist.
 */
export function gpuEdits(
  resource: string,
  settings: NvidiaSettings,
  granted: readonly Device[],
  cdiExtras: readonly string[],
  present: ReadonlySet<string>,
): ContainerEdits {
  const { listStrategy, mpsRoot } = settings;
  if (settings.onePerContainer && granted.length > 1) {
    throw new Error(`a container may have one ${resource} at most, but this one asks for ${granted.length}`);
  }
  const ids = [...new Set(granted.map((device) => runtimeId(device, settings)))];
  const channels = presentImexChannels(settings, present);
  const env: Record<string, string> = {};
  const mounts: Mount[] = [];
  const annotations: Record<string, string> = {};

  for (const feature of settings.features) env[`NVIDIA_${feature.toUpperCase()}`] = "enabled";
  if (mpsRoot) {
    const [pipe, shm] = mpsMounts(resource, mpsRoot);
    env.CUDA_MPS_PIPE_DIRECTORY = pipe.containerPath;
    mounts.push(pipe, shm);
  }
  if (listStrategy.includes("envvar")) {
    env.NVIDIA_VISIBLE_DEVICES = ids.join();
    if (channels.length > 0) env.NVIDIA_IMEX_CHANNELS = channels.join();
  }
  if (listStrategy.includes("volume-mounts")) {
    env.NVIDIA_VISIBLE_DEVICES = LIST_DIRECTORY;
    for (const name of [...ids, ...channels.map((channel) => `imex/${channel}`)]) {
      mounts.push({ hostPath: "/dev/null", containerPath: join(LIST_DIRECTORY, name), readOnly: false });
    }
  }
  const cdiNames = [...ids.map((id) => `gpu=${id}`), ...cdiExtras].map((name) => `${CDI_VENDOR}/${name}`);
  if (listStrategy.includes("cdi-annotations")) {
    annotations[`${settings.cdi.annotationPrefix}nvidia-device-plugin_${crypto.randomUUID()}`] = cdiNames.join();
  }
  const nodes = passesNodes(settings)
    ? [
        ...CONTROL_NODES.map((path) => toNode(settings, path)).filter(({ hostPath }) => present.has(hostPath)),
        ...granted.flatMap((device) => device.nodes),
        ...channels.map((channel) => imexNode(settings, channel)),
      ]
    : [];
  return { env, mounts, nodes, annotations, cdiDevices: listStrategy.includes("cdi-cri") ? cdiNames : [] };
}
