import { messageOf } from "../../runtime/errors.ts";
import { type Gpu, type LostGpu, linkScore, linksAmong, type MigDevice, type Survey, toPciAddress } from "./gpu.ts";
import type { ToolResult } from "./programs.ts";

/** A GPU's line in `nvidia-smi -L`, and the indented lines of its MIG devices. */
const LISTED_GPU = /^GPU (\d+): (.*) \(UUID: (\S+)\)$((?:\n[ \t]+.*)*)/gm;
const LISTED_MIG = /MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)/g;

export type RunSmi = (...args: string[]) => Promise<ToolResult>;

interface Described {
  readonly gpu: Gpu;
  readonly driverVersion: string;
}

/** Finds GPUs with nvidia-smi. Only the listing is repeated; the slow queries are made when it changes. */
export class SmiSurveyor {
  private described = new Map<string, Described>();
  private topology = { of: "", links: {} as Survey["links"] };

  async survey(smi: RunSmi): Promise<Survey> {
    // With one GPU lost it fails, but still lists the others.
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
    const of = gpus.map(({ uuid }) => uuid).join();
    if (of !== this.topology.of) this.topology = { of, links: await readLinks(gpus, smi) };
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
  const migDevices = [...migLines.matchAll(LISTED_MIG)].map(([, profile = "", place, migUuid = ""]): MigDevice => {
    const own = migXml.find((device) => element(device, "index") === place);
    if (!own) throw new Error(`nvidia-smi lists MIG device ${place} but does not describe it`);
    const gpuInstance = Number(element(own, "gpu_instance_id"));
    const computeInstance = Number(element(own, "compute_instance_id"));
    return { uuid: migUuid, index: Number(place), profile, gpuInstance, computeInstance };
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

/** The full matrix hides the PCIe level of a pair that has NVLink, so the PCIe one is read too. */
async function readLinks(gpus: readonly Gpu[], smi: RunSmi): Promise<Survey["links"]> {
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
