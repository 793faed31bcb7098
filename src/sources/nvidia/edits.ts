import { join, relative } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { ContainerEdits, Device, DeviceNode, Mount } from "../../model/device.ts";
import type { CdiClass } from "./cdi-generator.ts";

export const CDI_VENDOR = "k8s.device-plugin.nvidia.com";
export const CONTROL_NODES = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];
const LIST_DIRECTORY = "/var/run/nvidia-container-devices";

/** The host path of each optional node that exists, by its container path. */
export type PresentNodes = ReadonlyMap<string, string>;

export function devRootOf({ devRoot, driverRoot }: Pick<NvidiaSettings, "devRoot" | "driverRoot">): string {
  return devRoot ?? driverRoot;
}

/** Where this process finds the driver's libraries and tools. */
export function seenRootOf({ driverMount, driverRoot }: Pick<NvidiaSettings, "driverMount" | "driverRoot">): string {
  return driverMount ?? driverRoot;
}

export function toNode(settings: NvidiaSettings, containerPath: string): DeviceNode {
  return { hostPath: join(devRootOf(settings), containerPath), containerPath, permissions: "rw" };
}

export function imexPath(channel: number): string {
  return `/dev/nvidia-caps-imex-channels/channel${channel}`;
}

/** The container paths of the nodes that a container gets only if they exist. */
export function optionalPaths({ imex }: NvidiaSettings): string[] {
  return [...CONTROL_NODES, ...imex.channels.map(imexPath)];
}

/** Where to look for those. For each node, the first place counts. */
export function optionalNodes(settings: NvidiaSettings, dev: string): (DeviceNode & { readonly seenAt: string })[] {
  const { driverMount, driverRoot } = settings;
  return optionalPaths(settings).flatMap((path) => {
    const [node, inDev] = [toNode(settings, path), join(dev, relative("/dev", path))];
    return [
      ...(driverMount && devRootOf(settings) === driverRoot ? [{ ...node, seenAt: join(driverMount, path) }] : []),
      { ...node, seenAt: node.hostPath },
      // The kernel makes a channel in the host's /dev, wherever the driver is installed.
      ...(CONTROL_NODES.includes(path) ? [] : [{ ...node, hostPath: inDev, seenAt: inDev }]),
    ];
  });
}

function presentImexChannels(settings: NvidiaSettings, present: PresentNodes): number[] {
  return settings.imex.channels.filter((channel) => present.has(imexPath(channel)));
}

export function usesCdi({ listStrategy }: NvidiaSettings): boolean {
  return listStrategy.some((strategy) => strategy.startsWith("cdi-"));
}

export function worksWithoutCdi({ listStrategy }: NvidiaSettings): boolean {
  return listStrategy.some((strategy) => !strategy.startsWith("cdi-"));
}

export function passesNodes(settings: NvidiaSettings): boolean {
  return settings.passDeviceSpecs && worksWithoutCdi(settings);
}

/** The UUID or index by which NVIDIA's container runtime identifies a device. */
export function runtimeId({ id, attributes }: Device, { idStrategy }: NvidiaSettings): string {
  const name = idStrategy === "index" ? attributes.index : attributes.uuid;
  if (name === undefined) throw new Error(`${id} has not been found`);
  return name;
}

/**
 * Builds the Allocate reply of NVIDIA's plugin. `inCdi` says whether a CDI device, given as class and name, is in a spec.
 * One that is not is left out, since the runtime would refuse the container.
 */
export function gpuEdits(
  resource: string,
  settings: NvidiaSettings,
  granted: readonly Device[],
  inCdi: (cdiClass: CdiClass, name: string) => boolean,
  present: PresentNodes,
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
    env.CUDA_MPS_PIPE_DIRECTORY = join(settings.mpsContainerRoot, resource, "pipe");
    mounts.push(
      { hostPath: join(mpsRoot, resource, "pipe"), containerPath: env.CUDA_MPS_PIPE_DIRECTORY, readOnly: false },
      { hostPath: join(mpsRoot, "shm"), containerPath: "/dev/shm", readOnly: false },
    );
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
  const extras = [
    ...channels.map((channel) => ["imex-channel", String(channel)] as const),
    ...settings.features.toSorted().map((feature) => [feature, "all"] as const),
  ].filter(([cdiClass, name]) => inCdi(cdiClass, name));
  const skipsCdi = worksWithoutCdi(settings) && !ids.every((id) => inCdi("gpu", id));
  const cdiDevices = skipsCdi ? [] : [...ids.map((id) => ["gpu", id]), ...extras];
  const cdiNames = cdiDevices.map((device) => `${CDI_VENDOR}/${device.join("=")}`);
  if (listStrategy.includes("cdi-annotations") && !skipsCdi) {
    annotations[`${settings.cdi.annotationPrefix}nvidia-device-plugin_${crypto.randomUUID()}`] = cdiNames.join();
  }
  const ifPresent = (containerPath: string): DeviceNode[] => {
    const hostPath = present.get(containerPath);
    return hostPath ? [{ hostPath, containerPath, permissions: "rw" }] : [];
  };
  const nodes = passesNodes(settings)
    ? [
        ...CONTROL_NODES.flatMap(ifPresent),
        ...granted.flatMap((device) => device.nodes),
        ...channels.map(imexPath).flatMap(ifPresent),
      ]
    : [];
  return { env, mounts, nodes, annotations, cdiDevices: listStrategy.includes("cdi-cri") ? cdiNames : [] };
}
