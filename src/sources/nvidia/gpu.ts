export interface MigDevice {
  readonly uuid: string;
  /** The index within its GPU. */
  readonly index: number;
  /** Such as `1g.5gb+me`. */
  readonly profile: string;
  readonly gpuInstance: number;
  readonly computeInstance: number;
  readonly size?: MigSize;
}

/** Its keys are the ends of the node labels that show it. */
export type MigSize = Readonly<
  Partial<Record<"memory" | "multiprocessors" | `engines.${"copy" | "decoder" | "encoder" | "jpeg" | "ofa"}`, number>>
>;

export interface Gpu {
  readonly uuid: string;
  readonly index: number;
  /** The N of `/dev/nvidiaN`, which may differ from the index. */
  readonly minor: number;
  readonly model: string;
  /** In sysfs's form, such as `0000:3b:00.0`. */
  readonly pciAddress: string;
  readonly memoryMiB?: number;
  /** Node labels round this down, while `memoryMiB` is the nearest whole number. */
  readonly memoryBytes?: number;
  readonly computeCapability?: number;
  readonly isMigCapable?: boolean;
  readonly isVgpu?: boolean;
  /** Its NVLink domain, as `CLUSTER_UUID.CLIQUE_ID`. */
  readonly clique?: string;
  /** Absent unless the GPU is in MIG mode. */
  readonly migDevices?: readonly MigDevice[];
  /** Why the GPU is unusable, other than an XID. */
  readonly fault?: string; // Keeps its name, since an older agent may start a newer worker.
  /** The driver says that only a reset or a repair will clear an error. */
  readonly needsReset?: boolean;
  /** What the driver gives as the cause of `needsReset`. */
  readonly resetCause?: string;
  /** The driver says that its recovery action is none. Older drivers have no such reading. */
  readonly needsNoAction?: boolean;
  /** It is known only from an earlier snapshot. */
  readonly isGone?: boolean;
}

/** A GPU that did not answer queries, so its UUID is unknown. */
export interface LostGpu {
  readonly index: number;
  readonly cause: string;
  readonly needsReset?: boolean;
  /** Set if the driver reports no fault, and only does not say which GPU this is. */
  readonly mayWork?: boolean;
}

/** The result of one poll of the driver, through NVML, nvidia-smi or /proc. */
export interface GpuSnapshot {
  readonly driverVersion: string;
  /** The newest CUDA that the driver supports, such as `12.8`. */
  readonly cudaVersion?: string;
  readonly gpus: readonly Gpu[];
  readonly lost: readonly LostGpu[];
  /** How well each GPU is connected to each other one, by UUID. */
  readonly links: Readonly<Record<string, Readonly<Record<string, number>>>>;
  readonly warnings: readonly string[];
}

const RESET_CAUSES = {
  remapFailed: "a row remapping has failed",
  remapPending: "a row remapping is pending",
  retirementPending: "a page retirement is pending",
  recoveryAction: "it names a recovery action",
} as const;

/** The fields of a `Gpu` for these readings. An undefined one is a reading that the driver does not have. */
export function resetState(
  readings: Readonly<Record<keyof typeof RESET_CAUSES, boolean | undefined>>,
): Pick<Gpu, "needsReset" | "resetCause" | "needsNoAction"> {
  const names = Object.keys(RESET_CAUSES) as (keyof typeof RESET_CAUSES)[];
  const cause = names.find((name) => readings[name]);
  if (cause) return { needsReset: true, resetCause: RESET_CAUSES[cause] };
  return readings.recoveryAction === false ? { needsNoAction: true } : {};
}

/** A DGX Station's display adapter is not for computing. */
export function isDisplay({ model }: Gpu): boolean {
  return /^(NVIDIA )?DGX Display$/.test(model);
}

/** The driver reports this at each change of the action that a GPU needs, also back to none. */
export const RECOVERY_ACTION_XID = 154;

export interface Xid {
  /** Absent where the driver does not say which GPU it was. */
  readonly gpu?: string;
  readonly xid: number;
  /** Both are set if the error affects only one MIG device. */
  readonly gpuInstance?: number;
  readonly computeInstance?: number;
}

/** nvidia-smi's names for the closest common ancestor of two GPUs in the PCIe tree, nearest first. */
export const PCIE_LEVELS = ["BOARD", "PIX", "PXB", "PHB", "NODE", "SYS"] as const;

/** Scores the connection between two GPUs, with the weights of NVIDIA's plugin. */
export function linkScore(nvLinks: number, pcieLevel: string | undefined): number {
  const level = (PCIE_LEVELS as readonly (string | undefined)[]).indexOf(pcieLevel);
  return 100 * nvLinks + (level < 0 ? 0 : 60 - 10 * level);
}

export function linksAmong<Item extends { readonly uuid: string }>(
  gpus: readonly Item[],
  score: (one: Item, other: Item) => number,
): GpuSnapshot["links"] {
  const row = (one: Item): Record<string, number> =>
    Object.fromEntries(gpus.filter((other) => other !== one).map((other) => [other.uuid, score(one, other)]));
  return Object.fromEntries(gpus.map((one) => [one.uuid, row(one)]));
}

/** Converts NVML's bus ID, which has capitals and an eight-digit domain, to sysfs's form. */
export function toPciAddress(busId: string): string {
  return busId.toLowerCase().replace(/^0000(?=[\da-f]{4}:)/, "");
}

/** Validates the fields that go into paths, environment variables and CDI names. */
function isWellFormed({ uuid, minor, pciAddress, migDevices = [] }: Gpu): boolean {
  return (
    /^GPU-[\w-]{1,50}$/.test(uuid) &&
    Number.isInteger(minor) &&
    /^[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d$/.test(pciAddress) &&
    migDevices.every((mig) => /^MIG-[\w/-]{1,52}$/.test(mig.uuid) && /^\d[\w.+-]{0,30}[a-z]$/.test(mig.profile))
  );
}

/** Leaves out malformed GPUs, and keeps the earlier ones that are gone, with `fault` set. */
export function withEarlierGpus(found: GpuSnapshot, earlier: readonly Gpu[]): GpuSnapshot {
  const valid = found.gpus.filter(isWellFormed);
  const malformed = found.gpus.filter((gpu) => !valid.includes(gpu));
  const lost: LostGpu[] = [
    ...found.lost,
    ...malformed.map(({ index }) => ({ index, cause: "the driver's description is malformed", mayWork: true })),
  ];
  const gone = earlier
    .filter(({ uuid }) => !valid.some((gpu) => gpu.uuid === uuid))
    .map((gpu) => {
      const { cause = "the driver no longer lists it", needsReset } =
        lost.find(({ index }) => index === gpu.index) ?? {};
      return { ...gpu, fault: cause, needsReset, isGone: true };
    });
  return { ...found, lost, gpus: [...valid, ...gone].sort((one, other) => one.index - other.index) };
}
