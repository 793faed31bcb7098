import { type Gpu, type GpuSnapshot, linkScore, linksAmong, type MigDevice, PCIE_LEVELS, toPciAddress } from "./gpu.ts";
import { CODES, cString, type Handle, ifSupported, ignoringStatuses, type Nvml } from "./nvml.ts";

const MIB = 2 ** 20;
const MAX_NVLINKS = 36;
const RECOVERY_ACTION_FIELD = 230;

/** The suffix of a MIG profile's name, indexed by NVML's GPU instance profile constant. The first seven have none. */
const PROFILE_SUFFIXES = [
  ...Array<string>(7).fill(""),
  ...["+me", "+me", "", "+gfx", "+gfx", "+gfx", "-me", "-me", "+me.all", "+me.all"],
];

export interface OpenGpu {
  readonly uuid: string;
  readonly handle: Handle;
  readonly gpu: Gpu;
}

export function openGpu(nvml: Nvml, index: number): OpenGpu {
  const handle = nvml.handle("DeviceGetHandleByIndex_v2", index);
  const memory = ifSupported(() => nvml.struct(24, "DeviceGetMemoryInfo", handle).readBigUInt64LE());
  const memoryMiB = memory === undefined ? undefined : Math.round(Number(memory) / MIB);
  const compute = ifSupported(() => nvml.numbers(2, "DeviceGetCudaComputeCapability", handle));
  const migMode = ignoringStatuses([CODES.notSupported, CODES.noSuchFunction], () =>
    nvml.numbers(2, "DeviceGetMigMode", handle),
  );
  const gpu: Gpu = {
    uuid: nvml.text("DeviceGetUUID", handle),
    index,
    minor: nvml.number("DeviceGetMinorNumber", handle),
    model: nvml.text("DeviceGetName", handle),
    pciAddress: pciAddressFrom(nvml, "DeviceGetPciInfo_v3", handle),
    memoryMiB,
    computeCapability: compute && Number(compute.join(".")),
    migDevices: migMode?.[0] === 1 ? migDevicesOf(nvml, handle, memoryMiB) : undefined,
    needsReset: isResetPending(nvml, handle),
  };
  return { uuid: gpu.uuid, handle, gpu };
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
function isResetPending(nvml: Nvml, handle: Handle): boolean {
  const [, , remapPending, remapFailed] = ifSupported(() => nvml.numbers(4, "DeviceGetRemappedRows", handle)) ?? [];
  const retirementPending = ifSupported(() => nvml.number("DeviceGetRetiredPagesPendingStatus", handle));
  const recoveryAction = ifSupported(() => {
    const field = Buffer.alloc(40);
    field.writeUInt32LE(RECOVERY_ACTION_FIELD);
    nvml.call("DeviceGetFieldValues", handle, 1, field);
    return field.readUInt32LE(28) === 0 ? field.readUInt32LE(32) : 0;
  });
  return Boolean(remapPending || remapFailed || retirementPending || recoveryAction);
}

function migDevicesOf(nvml: Nvml, parent: Handle, parentMiB: number | undefined): MigDevice[] {
  const indexes = Array.from({ length: nvml.number("DeviceGetMaxMigDeviceCount", parent) }, (_, index) => index);
  return indexes.flatMap((index) => {
    const handle = ignoringStatuses([CODES.invalidArgument, CODES.notFound], () =>
      nvml.handle("DeviceGetMigDeviceHandleByIndex", parent, index),
    );
    if (handle === undefined) return [];
    const gpuInstance = nvml.number("DeviceGetGpuInstanceId", handle);
    const attributes = nvml.struct(40, "DeviceGetAttributes_v2", handle);
    const [gpuSlices, computeSlices] = [attributes.readUInt32LE(24), attributes.readUInt32LE(28)];
    const gigabytes = migGigabytes(Number(attributes.readBigUInt64LE(32)), parentMiB);
    const prefix = computeSlices === gpuSlices ? "" : `${computeSlices}c.`;
    return {
      uuid: nvml.text("DeviceGetUUID", handle),
      index,
      profile: `${prefix}${gpuSlices}g.${gigabytes}gb${profileSuffix(nvml, parent, gpuInstance)}`,
      gpuInstance,
      computeInstance: nvml.number("DeviceGetComputeInstanceId", handle),
    };
  });
}

/** The size in a profile's name: rounded up to eighths of the GPU's memory, since the real size is a little less. */
function migGigabytes(migMiB: number, parentMiB: number | undefined): number {
  if (!parentMiB) throw new Error("its memory size is unknown, so its MIG profiles have no names");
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
