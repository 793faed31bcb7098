export interface MigDevice {
  readonly uuid: string;
  /** Within its GPU. */
  readonly index: number;
  /** Such as `1g.5gb+me`. */
  readonly profile: string;
  readonly gpuInstance: number;
  readonly computeInstance: number;
}

export interface Gpu {
  readonly uuid: string;
  readonly index: number;
  /** Of `/dev/nvidiaN`. It need not be the index. */
  readonly minor: number;
  readonly model: string;
  /** As sysfs spells it. */
  readonly pciAddress: string;
  readonly memoryMiB?: number;
  readonly computeCapability?: number;
  /** Absent unless the GPU is in MIG mode. */
  readonly migDevices?: readonly MigDevice[];
  /** Why it cannot be used, XIDs aside. */
  readonly fault?: string;
  /** The driver says that only a reset or a repair will clear an error. */
  readonly needsReset?: boolean;
}

/** It did not answer, so that not even its UUID is known. */
export interface LostGpu {
  readonly index: number;
  readonly cause: string;
  readonly needsReset?: boolean;
}

/** What one look at the driver finds, whichever way it is taken. */
export interface Survey {
  readonly driverVersion: string;
  readonly gpus: readonly Gpu[];
  readonly lost: readonly LostGpu[];
  /** How well each GPU is connected to each other one, by UUID. */
  readonly links: Readonly<Record<string, Readonly<Record<string, number>>>>;
  readonly warnings: readonly string[];
}

export interface Xid {
  /** Absent where the driver does not say which GPU it was. */
  readonly gpu?: string;
  readonly xid: number;
  /** Both present where only one MIG device is hit. */
  readonly gpuInstance?: number;
  readonly computeInstance?: number;
}

/** The closest thing that two GPUs share on the PCIe tree, nearest first, in nvidia-smi's words. */
export const PCIE_LEVELS = ["BOARD", "PIX", "PXB", "PHB", "NODE", "SYS"] as const;

/** The weights of NVIDIA's own plugin. */
export function linkScore(nvLinks: number, pcieLevel: string | undefined): number {
  const level = (PCIE_LEVELS as readonly (string | undefined)[]).indexOf(pcieLevel);
  return 100 * nvLinks + (level < 0 ? 0 : 60 - 10 * level);
}

export function linksAmong<Item extends { readonly uuid: string }>(
  gpus: readonly Item[],
  score: (one: Item, other: Item) => number,
): Survey["links"] {
  const row = (one: Item): Record<string, number> =>
    Object.fromEntries(gpus.filter((other) => other !== one).map((other) => [other.uuid, score(one, other)]));
  return Object.fromEntries(gpus.map((one) => [one.uuid, row(one)]));
}

/** NVML pads the domain to eight digits and writes capitals. */
export function toPciAddress(busId: string): string {
  return busId.toLowerCase().replace(/^0000(?=[\da-f]{4}:)/, "");
}

/** These go into paths, variables and CDI names, so nothing odd may pass. */
export function isWellFormed({ uuid, minor, pciAddress, migDevices = [] }: Gpu): boolean {
  return (
    /^GPU-[\w-]{1,50}$/.test(uuid) &&
    Number.isInteger(minor) &&
    /^[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.\d$/.test(pciAddress) &&
    migDevices.every((mig) => /^MIG-[\w/-]{1,52}$/.test(mig.uuid) && /^\d[\w.+-]{0,30}[a-z]$/.test(mig.profile))
  );
}
