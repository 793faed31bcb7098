// The node labels of NVIDIA's GPU Feature Discovery 0.20. Workloads select on them, so keys and values are fixed.

import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { NVIDIA_DOMAIN } from "../../model/names.ts";
import { some } from "../../runtime/text.ts";
import { type Gpu, type GpuSnapshot, isDisplay, type MigDevice } from "./gpu.ts";
import type { MachineFacts } from "./machine-facts.ts";
import { profileName } from "./selection.ts";

export const TIMESTAMP_LABEL = `${NVIDIA_DOMAIN}gfd.timestamp`;
const MAX_VALUE_LENGTH = 63;
/** Each family begins at this compute capability. */
const FAMILIES = [
  [1, "tesla"],
  [2, "fermi"],
  [3, "kepler"],
  [4, "undefined"],
  [5, "maxwell"],
  [6, "pascal"],
  [7, "volta"],
  [7.5, "turing"],
  [8, "ampere"],
  [8.9, "ada-lovelace"],
  [9, "hopper"],
  [10, "blackwell"],
  [11, "undefined"],
  [12, "blackwell"],
  [13, "rubin"],
  [14, "undefined"],
] as const;

export interface Sharing {
  readonly replicas: number;
  readonly strategy: "time-slicing" | "mps";
  /** Pods ask for it under another name, so the product's label is left as it is. */
  readonly isRenamed: boolean;
}

export interface LabelSettings {
  readonly mig: NvidiaSettings["mig"];
  readonly usesMps: boolean;
  /** Takes `gpu`, or `mig-` and a profile. */
  readonly sharingOf: (name: string) => Sharing | undefined;
}

export interface NodeLabels {
  readonly labels: Readonly<Record<string, string>>;
  readonly warnings: readonly string[];
}

/** Keys without the domain. An undefined value gives no label. */
type Values = Record<string, string | number | boolean | undefined>;
type Warn = (message: string) => void;

/** All labels but `gfd.timestamp`. Without a snapshot or GPUs, there are only those for vGPUs. */
export function nodeLabels(
  snapshot: GpuSnapshot | undefined,
  machine: MachineFacts,
  settings: LabelSettings,
): NodeLabels {
  const warnings: string[] = [];
  const warn: Warn = (message) => warnings.push(message);
  const gpus = snapshot?.gpus.filter((gpu) => !isDisplay(gpu) && !gpu.isGone) ?? [];
  const values: Values = {
    "vgpu.present": machine.vgpu?.isPresent,
    "vgpu.host-driver-version": machine.vgpu?.hostVersion,
    "vgpu.host-driver-branch": machine.vgpu?.hostBranch,
    ...(snapshot &&
      gpus.length > 0 && {
        ...versionLabels(snapshot, warn),
        ...machineLabels(gpus, machine, settings, warn),
        ...wholeGpuLabels(gpus, settings, warn),
        ...migLabels(gpus, settings, warn),
      }),
  };
  const labels = Object.entries(values).flatMap(([key, value]) => {
    if (value === undefined) return [];
    const legal = legalValue(String(value));
    if (legal !== String(value))
      warn(`${NVIDIA_DOMAIN + key} is ${JSON.stringify(legal)}, since no label may be ${JSON.stringify(value)}`);
    return [[NVIDIA_DOMAIN + key, legal]];
  });
  return { labels: Object.fromEntries(labels), warnings };
}

function versionLabels({ driverVersion, cudaVersion }: GpuSnapshot, warn: Warn): Values {
  const [, major, minor, revision = major && ""] = /^([^.]+)\.([^.]+)(?:\.([^.]+))?$/.exec(driverVersion) ?? [];
  if (!major) warn(`the driver's version ${JSON.stringify(driverVersion)} has no major and minor part to label`);
  const [cudaMajor, cudaMinor] = cudaVersion?.split(".") ?? [];
  return {
    ...under("cuda.driver-version", { full: driverVersion, major, minor, revision }),
    ...under("cuda.driver", { major, minor, rev: revision }),
    ...under("cuda.runtime-version", { full: cudaVersion, major: cudaMajor, minor: cudaMinor }),
    ...under("cuda.runtime", { major: cudaMajor, minor: cudaMinor }),
  };
}

function machineLabels(gpus: readonly Gpu[], machine: MachineFacts, settings: LabelSettings, warn: Warn): Values {
  const modes = new Set(gpus.map(({ pciAddress }) => machine.modes.get(pciAddress)));
  const cliques = [...new Set(gpus.flatMap(({ clique }) => clique ?? []))];
  if (cliques.length > 1) warn(`the GPUs are in different cliques, so none is labelled: ${some(cliques)}`);
  const inMigMode = gpus.some(({ migDevices }) => migDevices);
  if (settings.usesMps && inMigMode) warn("MPS cannot share a GPU in MIG mode, so mps.capable is false");
  return {
    "gpu.machine": machine.type === undefined ? "unknown" : sanitise(machine.type),
    "gpu.mode": (modes.size === 1 && [...modes][0]) || "unknown",
    "gpu.clique": cliques.length === 1 ? cliques[0] : undefined,
    "mig.capable": inMigMode || gpus.some(({ isMigCapable }) => isMigCapable),
    "mig.strategy": settings.mig === "none" ? undefined : settings.mig,
    "mps.capable": settings.usesMps && !inMigMode,
  };
}

/** Of several models, it labels the one with the most GPUs outside MIG mode, and on a tie that of the first GPU. */
function wholeGpuLabels(gpus: readonly Gpu[], settings: LabelSettings, warn: Warn): Values {
  const wholeAmong = (same: readonly Gpu[]): number => same.filter(({ migDevices }) => !migDevices).length;
  const models = [...Map.groupBy(gpus, ({ model }) => model).values()];
  const [chosen = []] = models.toSorted((one, other) => wholeAmong(other) - wholeAmong(one));
  const { model, memoryBytes, memoryMiB, computeCapability } = chosen[0] as Gpu;
  if (models.length > 1) warn(`the node has GPUs of ${models.length} models, and the labels describe only ${model}`);
  const isAllMig = wholeAmong(chosen) === 0;
  return under("gpu", {
    ...sharedLabels(model, "", isAllMig ? undefined : settings.sharingOf("gpu")),
    ...(isAllMig && { replicas: 0 }),
    count: chosen.length,
    memory: (memoryBytes === undefined ? memoryMiB : Math.floor(memoryBytes / 2 ** 20)) || undefined,
    ...(computeCapability && {
      "compute.major": Math.floor(computeCapability),
      "compute.minor": Math.round(computeCapability * 10) % 10,
      family: FAMILIES.findLast(([from]) => from <= computeCapability)?.[1],
    }),
  });
}

function migLabels(gpus: readonly Gpu[], settings: LabelSettings, warn: Warn): Values {
  const partitioned = gpus.filter(({ migDevices }) => migDevices);
  const [first] = partitioned;
  if (settings.mig === "none" || !first) return {};
  const devices = partitioned.flatMap(({ model, migDevices = [] }) => migDevices.map((mig) => ({ ...mig, model })));
  const byProfile = [...Map.groupBy(devices, ({ profile }) => profileName(profile))];
  if (settings.mig === "mixed") {
    return Object.assign({}, ...byProfile.map(([profile, same]) => profileLabels(`mig-${profile}`, same, settings)));
  }
  const isUniform = byProfile.length === 1 && gpus.every(({ migDevices }) => migDevices?.length);
  if (isUniform) return profileLabels("gpu", devices, settings);
  warn("the MIG strategy single needs every GPU to have MIG devices, all of one profile");
  const { product } = sharedLabels(first.model, "-MIG-INVALID", undefined);
  return under("gpu", { product, count: 0, replicas: 0, memory: 0, "sharing-strategy": "" });
}

function profileLabels(
  name: string,
  devices: readonly (MigDevice & { model: string })[],
  settings: LabelSettings,
): Values {
  const { model, profile, size } = devices[0] as (typeof devices)[number];
  const [, computeSlices, gpuSlices] = /^(?:(\d+)c\.)?(\d+)g/.exec(profile) ?? [];
  return under(name, {
    ...sharedLabels(model, `-MIG-${profileName(profile)}`, settings.sharingOf(name)),
    ...size,
    count: devices.length,
    "slices.gi": gpuSlices,
    "slices.ci": computeSlices ?? gpuSlices,
  });
}

/** A product that is too long loses the end of its model's name, since the suffix tells how the GPU is offered. */
function sharedLabels(model: string, migSuffix: string, sharing: Sharing | undefined): Values {
  const suffix = migSuffix + (sharing && !sharing.isRenamed ? "-SHARED" : "");
  return {
    product: sanitise(model).slice(0, MAX_VALUE_LENGTH - suffix.length) + suffix,
    replicas: sharing?.replicas ?? 1,
    "sharing-strategy": sharing?.strategy ?? "none",
  };
}

function under(prefix: string, values: Values): Values {
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [`${prefix}.${key}`, value]));
}

function sanitise(text: string): string {
  return text
    .replace(/[^\w. -]/g, "")
    .trim()
    .replace(/ +/g, "-");
}

/** A label's value has at most 63 characters, and begins and ends with a letter or a digit. */
function legalValue(text: string): string {
  return sanitise(text)
    .replace(/^[._-]+/, "")
    .slice(0, MAX_VALUE_LENGTH)
    .replace(/[._-]+$/, "");
}
