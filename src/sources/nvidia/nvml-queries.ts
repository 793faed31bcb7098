import { messageOf } from "../../runtime/errors.ts";
import {
  type Gpu,
  type GpuSnapshot,
  linkScore,
  linksAmong,
  type MigDevice,
  PCIE_LEVELS,
  resetState,
  toPciAddress,
} from "./gpu.ts";
import { CODES, cString, type Handle, ifSupported, ignoringStatuses, type Nvml, needsReset } from "./nvml.ts";

const MIB = 2 ** 20;
const MAX_NVLINKS = 36;
const RECOVERY_ACTION_FIELD = 230;
const FABRIC_COMPLETED = 3;
const VGPU_GUEST = 2;

/** The suffix of a MIG profile's name, indexed by NVML's GPU instance profile constant. The first seven have none. */
const PROFILE_SUFFIXES = [
  ...Array<string>(7).fill(""),
  ...["+me", "+me", "", "+gfx", "+gfx", "+gfx", "-me", "-me", "+me.all", "+me.all", "+gfx"],
];

export interface OpenGpu {
  readonly uuid: string;
  readonly handle: Handle;
  readonly gpu: Gpu;
  readonly warnings: readonly string[];
}

export function openGpu(nvml: Nvml, index: number): OpenGpu {
  const handle = nvml.handle("DeviceGetHandleByIndex_v2", index);
  const memory = ifSupported(() => nvml.struct(24, "DeviceGetMemoryInfo", handle).readBigUInt64LE());
  const memoryMiB = memory === undefined ? undefined : Math.round(Number(memory) / MIB);
  const compute = ifSupported(() => nvml.numbers(2, "DeviceGetCudaComputeCapability", handle));
  const migMode = ignoringStatuses([CODES.notSupported, CODES.noSuchFunction], () =>
    nvml.numbers(2, "DeviceGetMigMode", handle),
  );
  const virtualization = ifSupported(() => nvml.number("DeviceGetVirtualizationMode", handle));
  const warnings: string[] = [];
  const skip = (mig: number, cause: string): unknown =>
    warnings.push(`MIG device ${index}:${mig} is left out: ${cause}`);
  const gpu: Gpu = {
    uuid: nvml.text("DeviceGetUUID", handle),
    index,
    minor: nvml.number("DeviceGetMinorNumber", handle),
    model: nvml.text("DeviceGetName", handle),
    pciAddress: pciAddressFrom(nvml, "DeviceGetPciInfo_v3", handle),
    memoryMiB,
    memoryBytes: memory === undefined ? undefined : Number(memory),
    computeCapability: compute && Number(compute.join(".")),
    isMigCapable: migMode !== undefined,
    isVgpu: virtualization === undefined ? undefined : virtualization === VGPU_GUEST,
    clique: cliqueOf(nvml, handle),
    migDevices: migMode?.[0] === 1 ? migDevicesOf(nvml, handle, memoryMiB, skip) : undefined,
    ...readResetState(nvml, handle),
  };
  return { uuid: gpu.uuid, handle, gpu, warnings };
}

export function readCudaVersion(nvml: Nvml): string | undefined {
  const version = ignoringErrors(() => nvml.number("SystemGetCudaDriverVersion"));
  return version === undefined ? undefined : `${Math.floor(version / 1000)}.${Math.floor((version % 1000) / 10)}`;
}

/** Scores each pair of GPUs. A failed query only lowers the score of its pair. */
export function readLinks(nvml: Nvml, gpus: readonly OpenGpu[]): GpuSnapshot["links"] {
  const peers = new Map(gpus.map(({ handle }) => [handle, nvLinkPeers(nvml, handle)]));
  return linksAmong(gpus, (one, other) => {
    const level = ignoringErrors(() => nvml.number("DeviceGetTopologyCommonAncestor", one.handle, other.handle));
    const nvLinks = peers.get(one.handle)?.filter((peer) => peer === other.gpu.pciAddress) ?? [];
    return linkScore(nvLinks.length, level === undefined ? undefined : PCIE_LEVELS[level / 10]);
  });
}

function nvLinkPeers(nvml: Nvml, handle: Handle): (string | undefined)[] {
  return Array.from({ length: MAX_NVLINKS }, (_, link) =>
    ignoringErrors(() =>
      nvml.number("DeviceGetNvLinkState", handle, link) === 1
        ? pciAddressFrom(nvml, "DeviceGetNvLinkRemotePciInfo_v2", handle, link)
        : undefined,
    ),
  );
}

function ignoringErrors<T>(query: () => T): T | undefined {
  return ignoringStatuses([CODES.gpuLost, CODES.resetRequired], () => ifSupported(query));
}

function pciAddressFrom(nvml: Nvml, name: string, ...args: (Handle | number)[]): string {
  return toPciAddress(cString(nvml.struct(68, name, ...args).subarray(36)));
}

/** Whether the driver asks for a reset. Each generation of GPU and driver reports that in another way. */
function readResetState(nvml: Nvml, handle: Handle): ReturnType<typeof resetState> {
  const [, , remapPending, remapFailed] = ifSupported(() => nvml.numbers(4, "DeviceGetRemappedRows", handle)) ?? [];
  const retirementPending = ifSupported(() => nvml.number("DeviceGetRetiredPagesPendingStatus", handle));
  const recoveryAction = ifSupported(() => {
    const field = Buffer.alloc(40);
    field.writeUInt32LE(RECOVERY_ACTION_FIELD);
    nvml.call("DeviceGetFieldValues", handle, 1, field);
    return field.readUInt32LE(28) === 0 ? field.readUInt32LE(32) !== 0 : undefined;
  });
  return resetState({
    remapPending: Boolean(remapPending),
    remapFailed: Boolean(remapFailed),
    retirementPending: Boolean(retirementPending),
    recoveryAction,
  });
}

function cliqueOf(nvml: Nvml, handle: Handle): string | undefined {
  const fabric = ifSupported(() => nvml.struct(28, "DeviceGetGpuFabricInfo", handle));
  if (fabric?.[24] !== FABRIC_COMPLETED || fabric.readUInt32LE(16) !== 0) return undefined;
  const cluster = fabric.toString("hex", 0, 16).replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  return /[^0-]/.test(cluster) ? `${cluster}.${fabric.readUInt32LE(20)}` : undefined;
}

/** A device that cannot be described costs only itself. */
function migDevicesOf(
  nvml: Nvml,
  parent: Handle,
  parentMiB: number | undefined,
  skip: (index: number, cause: string) => void,
): MigDevice[] {
  const indexes = Array.from({ length: nvml.number("DeviceGetMaxMigDeviceCount", parent) }, (_, index) => index);
  return indexes.flatMap((index) => {
    const handle = ignoringStatuses([CODES.invalidArgument, CODES.notFound], () =>
      nvml.handle("DeviceGetMigDeviceHandleByIndex", parent, index),
    );
    try {
      return handle === undefined ? [] : { ...describeMig(nvml, handle, parent, parentMiB), index };
    } catch (error) {
      if (needsReset(error)) throw error;
      skip(index, messageOf(error));
      return [];
    }
  });
}

function describeMig(
  nvml: Nvml,
  handle: Handle,
  parent: Handle,
  parentMiB: number | undefined,
): Omit<MigDevice, "index"> {
  const gpuInstance = nvml.number("DeviceGetGpuInstanceId", handle);
  const attributes = nvml.struct(40, "DeviceGetAttributes_v2", handle);
  const field = (number: number): number => attributes.readUInt32LE(4 * number);
  const [gpuSlices, computeSlices, memory] = [field(6), field(7), Number(attributes.readBigUInt64LE(32))];
  const prefix = computeSlices === gpuSlices ? "" : `${computeSlices}c.`;
  return {
    uuid: nvml.text("DeviceGetUUID", handle),
    profile: `${prefix}${gpuSlices}g.${migGigabytes(memory, parentMiB)}gb${profileSuffix(nvml, parent, gpuInstance)}`,
    gpuInstance,
    computeInstance: nvml.number("DeviceGetComputeInstanceId", handle),
    size: {
      memory,
      multiprocessors: field(0),
      "engines.copy": field(1),
      "engines.decoder": field(2),
      "engines.encoder": field(3),
      "engines.jpeg": field(4),
      "engines.ofa": field(5),
    },
  };
}

/** The size in a profile's name: rounded up to eighths of the GPU's memory, since the real size is a little less. */
function migGigabytes(migMiB: number, parentMiB: number | undefined): number {
  if (!parentMiB) throw new Error("the GPU's memory size is unknown, so its profile has no name");
  return Math.round((Math.ceil((8 * migMiB) / parentMiB) / 8) * Math.ceil(parentMiB / 1024));
}

function profileSuffix(nvml: Nvml, parent: Handle, gpuInstance: number): string {
  const instance = nvml.handle("DeviceGetGpuInstanceById", parent, gpuInstance);
  const profileId = nvml.struct(24, "GpuInstanceGetInfo", instance).readUInt32LE(12);
  const suffix = PROFILE_SUFFIXES.find(
    (_, kind) =>
      ignoringStatuses([CODES.invalidArgument, CODES.notSupported], () =>
        nvml.struct(48, "DeviceGetGpuInstanceProfileInfo", parent, kind).readUInt32LE(),
      ) === profileId,
  );
  if (suffix === undefined) throw new Error(`its MIG profile ${profileId} is of an unknown kind`);
  return suffix;
}
