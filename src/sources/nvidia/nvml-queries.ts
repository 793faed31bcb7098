import { type Gpu, linkScore, linksAmong, type MigDevice, PCIE_LEVELS, type Survey, toPciAddress } from "./gpu.ts";
import { CODES, cString, except, type Handle, ifKnown, type Nvml } from "./nvml.ts";

const MIB = 2 ** 20;
const MAX_NVLINKS = 36;
const RECOVERY_ACTION_FIELD = 230;

/** By the number that NVML gives each kind of GPU instance. */
const PROFILE_SUFFIXES = [
  "",
  "",
  "",
  "",
  "",
  "",
  "",
  "+me",
  "+me",
  "",
  "+gfx",
  "+gfx",
  "+gfx",
  "-me",
  "-me",
  "+me.all",
  "+me.all",
];

export interface OpenGpu {
  readonly uuid: string;
  readonly handle: Handle;
  readonly gpu: Gpu;
}

export function openGpu(nvml: Nvml, index: number): OpenGpu {
  const handle = nvml.handle("DeviceGetHandleByIndex_v2", index);
  const memory = ifKnown(() => nvml.struct(24, "DeviceGetMemoryInfo", handle).readBigUInt64LE());
  const memoryMiB = memory === undefined ? undefined : Math.round(Number(memory) / MIB);
  const compute = ifKnown(() => nvml.numbers(2, "DeviceGetCudaComputeCapability", handle));
  const migMode = except([CODES.notSupported, CODES.noSuchFunction], () => nvml.numbers(2, "DeviceGetMigMode", handle));
  const gpu: Gpu = {
    uuid: nvml.text("DeviceGetUUID", handle),
    index,
    minor: nvml.number("DeviceGetMinorNumber", handle),
    model: nvml.text("DeviceGetName", handle),
    pciAddress: pciAddressFrom(nvml, "DeviceGetPciInfo_v3", handle),
    memoryMiB,
    computeCapability: compute && Number(compute.join(".")),
    migDevices: migMode?.[0] === 1 ? migDevicesOf(nvml, handle, memoryMiB) : undefined,
    needsReset: awaitsReset(nvml, handle),
  };
  return { uuid: gpu.uuid, handle, gpu };
}

/** A query that fails costs only the score of that pair. */
export function readLinks(nvml: Nvml, gpus: readonly OpenGpu[]): Survey["links"] {
  const peers = new Map(gpus.map(({ handle }) => [handle, nvLinkPeers(nvml, handle)]));
  return linksAmong(gpus, (one, other) => {
    const level = orNothing(() => nvml.number("DeviceGetTopologyCommonAncestor", one.handle, other.handle));
    const nvLinks = peers.get(one.handle)?.filter((peer) => peer === other.gpu.pciAddress) ?? [];
    return linkScore(nvLinks.length, level === undefined ? undefined : PCIE_LEVELS[level / 10]);
  });
}

function nvLinkPeers(nvml: Nvml, handle: Handle): (string | undefined)[] {
  return Array.from({ length: MAX_NVLINKS }, (_, link) =>
    orNothing(() =>
      nvml.number("DeviceGetNvLinkState", handle, link) === 1
        ? pciAddressFrom(nvml, "DeviceGetNvLinkRemotePciInfo_v2", handle, link)
        : undefined,
    ),
  );
}

function orNothing<T>(query: () => T): T | undefined {
  return except([CODES.gpuLost, CODES.resetRequired], () => ifKnown(query));
}

function pciAddressFrom(nvml: Nvml, name: string, ...args: (Handle | number)[]): string {
  return toPciAddress(cString(nvml.struct(68, name, ...args).subarray(36)));
}

/** Each generation of GPU and driver has its own way to say so. */
function awaitsReset(nvml: Nvml, handle: Handle): boolean {
  const [, , remapPending, remapFailed] = ifKnown(() => nvml.numbers(4, "DeviceGetRemappedRows", handle)) ?? [];
  const retirementPending = ifKnown(() => nvml.number("DeviceGetRetiredPagesPendingStatus", handle));
  const recoveryAction = ifKnown(() => {
    const field = Buffer.alloc(40);
    field.writeUInt32LE(RECOVERY_ACTION_FIELD);
    nvml.call("DeviceGetFieldValues", handle, 1, field);
    return field.readUInt32LE(28) === 0 ? field.readUInt32LE(32) : 0;
  });
  return Boolean(remapPending || remapFailed || retirementPending || recoveryAction);
}

function migDevicesOf(nvml: Nvml, parent: Handle, parentMiB: number | undefined): MigDevice[] {
  const places = Array.from({ length: nvml.number("DeviceGetMaxMigDeviceCount", parent) }, (_, index) => index);
  return places.flatMap((index) => {
    const handle = except([CODES.invalidArgument, CODES.notFound], () =>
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

/** A profile is named for its eighths of the GPU's memory, not for the little less that it really gets. */
function migGigabytes(migMiB: number, parentMiB: number | undefined): number {
  if (!parentMiB) throw new Error("its memory size is unknown, so its MIG profiles have no names");
  return Math.round((Math.ceil((8 * migMiB) / parentMiB) / 8) * Math.ceil(parentMiB / 1024));
}

function profileSuffix(nvml: Nvml, parent: Handle, gpuInstance: number): string {
  const instance = nvml.handle("DeviceGetGpuInstanceById", parent, gpuInstance);
  const profileId = nvml.struct(24, "GpuInstanceGetInfo", instance).readUInt32LE(12);
  const suffix = PROFILE_SUFFIXES.find(
    (_, kind) =>
      except([CODES.invalidArgument, CODES.notSupported], () =>
        nvml.struct(48, "DeviceGetGpuInstanceProfileInfo", parent, kind).readUInt32LE(),
      ) === profileId,
  );
  if (suffix === undefined) throw new Error(`its MIG profile ${profileId} is of an unknown kind`);
  return suffix;
}
