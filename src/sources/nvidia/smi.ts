import { messageOf } from "../../runtime/errors.ts";
import {
  type Gpu,
  type GpuSnapshot,
  type LostGpu,
  linkScore,
  linksAmong,
  type MigDevice,
  toPciAddress,
} from "./gpu.ts";
import type { ToolResult } from "./programs.ts";

/** A GPU's line in `nvidia-smi -L`, and the indented lines of its MIG devices. */
const LISTED_GPU = /^GPU (\d+): (.*) \(UUID: (\S+)\)$((?:\n[ \t]+.*)*)/gm;
const LISTED_MIG = /MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)/g;

export type RunSmi = (...args: string[]) => Promise<ToolResult>;

interface Described {
  readonly gpu: Gpu;
  readonly driverVersion: string;
}

/** Finds GPUs with nvidia-smi. Each poll runs only `-L`; the slow queries run when that listing changes. */
export class SmiReader {
  private described = new Map<string, Described>();
  private topology = { uuids: "", links: {} as GpuSnapshot["links"] };

  async read(smi: RunSmi): Promise<GpuSnapshot> {
    // If one GPU is lost, nvidia-smi fails but still lists the others.
    const { output, error } = await smi("-L");
    const entries = [...output.matchAll(LISTED_GPU)];
    if (error && entries.length === 0) throw error;

    const described = new Map<string, Described>();
    const lost: LostGpu[] = [];
    for (const entry of entries) {
      try {
        described.set(entry[0], this.described.get(entry[0]) ?? (await describe(entry, smi)));
      } catch (failure) {
        lost.push({ index: Number(entry[1]), cause: messageOf(failure) });
      }
    }
    this.described = described;
    const gpus = [...described.values()].map(({ gpu }) => gpu);
    const uuids = gpus.map(({ uuid }) => uuid).join();
    if (uuids !== this.topology.uuids) this.topology = { uuids, links: await readLinks(gpus, smi) };
    const driverVersion = described.values().next().value?.driverVersion ?? "";
    return { driverVersion, gpus, lost, links: this.topology.links, warnings: error ? [error.message] : [] };
  }
}

async function describe(
  [, index, model = "", uuid = "", migLines = ""]: RegExpExecArray,
  smi: RunSmi,
): Promise<Described> {
  const { output: xml, error } = await smi("-q", "-x", `--id=${uuid}`);
  if (error) throw error;
  const migXml = elements(xml, "mig_device");
  const migDevices = [...migLines.matchAll(LISTED_MIG)].map(([, profile = "", migIndex, migUuid = ""]): MigDevice => {
    const own = migXml.find((device) => element(device, "index") === migIndex);
    if (!own) throw new Error(`nvidia-smi lists MIG device ${migIndex} but does not describe it`);
    const gpuInstance = Number(element(own, "gpu_instance_id"));
    const computeInstance = Number(element(own, "compute_instance_id"));
    return { uuid: migUuid, index: Number(migIndex), profile, gpuInstance, computeInstance };
  });
  // The GPU's own memory comes after that of its MIG devices.
  const memory = element(elements(xml, "fb_memory_usage").at(-1) ?? "", "total");
  const gpu: Gpu = {
    uuid,
    index: Number(index),
    minor: Number.parseInt(element(xml, "minor_number"), 10),
    model,
    pciAddress: toPciAddress(element(xml, "pci_bus_id")),
    memoryMiB: Number.parseInt(memory, 10) || undefined,
    migDevices: element(xml, "current_mig") === "Enabled" ? migDevices : undefined,
  };
  return { gpu, driverVersion: element(xml, "driver_version") };
}

function elements(xml: string, name: string): string[] {
  return [...xml.matchAll(new RegExp(`<${name}>(.*?)</${name}>`, "gs"))].map(([, content = ""]) => content.trim());
}

function element(xml: string, name: string): string {
  return elements(xml, name)[0] ?? "";
}

/** Reads both `topo -m` and `topo -mp`, since the first hides the PCIe level of a pair that has NVLink. */
async function readLinks(gpus: readonly Gpu[], smi: RunSmi): Promise<GpuSnapshot["links"]> {
  const [full, pcie] = [await readMatrix("-m", smi), await readMatrix("-mp", smi)];
  if (full.size === 0) return {};
  return linksAmong(gpus, (one, other) => {
    const cell = full.get(one.index)?.get(other.index);
    const nvLinks = Number(/^NV(\d+)$/.exec(cell ?? "")?.[1] ?? 0);
    return linkScore(nvLinks, pcie.get(one.index)?.get(other.index) ?? cell);
  });
}

/** The first columns are the GPUs, in the order of the rows. */
async function readMatrix(flag: string, smi: RunSmi): Promise<Map<number, Map<number, string | undefined>>> {
  const { output } = await smi("topo", flag);
  const rows = [...output.matchAll(/^GPU(\d+)[ \t]+(.*)$/gm)].map(([, index, cells = ""]) => ({
    index: Number(index),
    cells: cells.trim().split(/\s+/),
  }));
  return new Map(
    rows.map(({ index, cells }) => [index, new Map(rows.map((peer, column) => [peer.index, cells[column]]))]),
  );
}
