import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { guarded, listDirectory, readText } from "../../runtime/async-files.ts";
import { inBatches } from "../../runtime/in-batches.ts";

const NVIDIA = "0x10de";
const MODES: Readonly<Record<string, string>> = { "0x030000": "graphics", "0x030200": "compute" };
const VENDOR_CAPABILITY = 9;

interface Vgpu {
  readonly isPresent: boolean;
  readonly hostVersion?: string;
  readonly hostBranch?: string;
}

/** What the node labels take from sysfs, and not from the driver. */
export interface MachineFacts {
  readonly type?: string;
  /** `graphics` or `compute`, by PCI address. */
  readonly modes: ReadonlyMap<string, string | undefined>;
  /** Undefined if a device's PCI config cannot be read whole, which takes CAP_SYS_ADMIN. */
  readonly vgpu?: Vgpu;
}

export async function readMachineFacts(
  sys: string,
  gpuAddresses: readonly string[],
  typeFile = join(sys, "class/dmi/id/product_name"),
): Promise<MachineFacts> {
  const devices = join(sys, "bus/pci/devices");
  const read = async (path: string): Promise<string | undefined> =>
    (await readText(path).catch(() => undefined))?.trim();
  const modeOf = async (address: string): Promise<[string, string | undefined]> => [
    address,
    MODES[(await read(join(devices, address, "class"))) ?? ""],
  ];
  return {
    type: typeFile ? await read(typeFile) : undefined,
    modes: new Map(await Promise.all(gpuAddresses.map(modeOf))),
    vgpu: await readVgpu(devices).catch(() => undefined),
  };
}

async function readVgpu(devices: string): Promise<Vgpu> {
  const found = await inBatches((await listDirectory(devices)).sort(), async (address) => {
    if ((await readText(join(devices, address, "vendor")))?.trim() !== NVIDIA) return undefined;
    const path = join(devices, address, "config");
    return vgpuIn(await guarded(path, () => readFile(path)));
  });
  return found.findLast(Boolean) ?? { isPresent: false };
}

/** A vGPU has a vendor capability that is signed `VF`. Its record 0 has the host driver's version and branch. */
function vgpuIn(config: Buffer): Vgpu | undefined {
  if (config.length < 256) throw new Error("the PCI config is cut short");
  const capability = vendorCapabilityIn(config);
  if (capability?.toString("latin1", 3, 5) !== "VF") return undefined;
  let at = 5;
  while (capability[at] && capability[at + 1]) at += capability[at + 1] ?? 0;
  if (capability[at] !== 0) return { isPresent: true };
  const text = (start: number): string => capability.toString("latin1", start, start + 10).replaceAll("\0", "");
  return { isPresent: true, hostVersion: text(at + 2), hostBranch: text(at + 12) };
}

/** Follows the chain of capabilities. Each has its ID, the offset of the next, and its length. */
function vendorCapabilityIn(config: Buffer): Buffer | undefined {
  const hasCapabilities = config.readUInt8(6) & 0x10;
  const seen = new Set([0]);
  for (
    let at = hasCapabilities ? config.readUInt8(0x34) : 0;
    !seen.has(at) && config[at] !== 0xff;
    at = config[at + 1] ?? 0
  ) {
    if (config[at] === VENDOR_CAPABILITY) return config.subarray(at, at + (config[at + 2] ?? 0));
    seen.add(at);
  }
  return undefined;
}
