import { messageOf } from "../../runtime/errors.ts";
import {
  type Gpu,
  type GpuSnapshot,
  type LostGpu,
  linkScore,
  linksAmong,
  type MigDevice,
  resetState,
  toPciAddress,
} from "./gpu.ts";
import type { ToolResult } from "./programs.ts";

/** A GPU's line in `nvidia-smi -L`, and the indented lines of its MIG devices. */
const LISTED_GPU = /^GPU (\d+): (.*) \(UUID: (\S+)\)$((?:\n[ \t]+.*)*)/gm;
const LISTED_MIG = /MIG (\S+)\s+Device\s+(\d+): \(UUID: (\S+)\)/g;
/** What a report has in place of its readings. `nvidia-smi -L` may go on listing such a GPU. */
const BROKEN = /GPU is lost|GPU requires reset/;

export type RunSmi = (...args: string[]) => Promise<ToolResult>;

/** Finds GPUs with nvidia-smi. What cannot change while the same GPUs are listed is asked for only once. */
export class SmiReader {
  private lasting = { uuids: "", links: {} as GpuSnapshot["links"], capabilities: new Map<string, number>() };

  async read(smi: RunSmi): Promise<GpuSnapshot> {
    // If one GPU is lost, nvidia-smi fails but still lists the others.
    const { output, error } = await smi("-L");
    const entries = [...output.matchAll(LISTED_GPU)];
    if (error && entries.length === 0) throw error;

    const [gpus, lost, reports]: [Gpu[], LostGpu[], string[]] = [[], [], []];
    for (const entry of entries) {
      const { output: xml, error: failure } = await smi("-q", "-x", `--id=${entry[3]}`);
      try {
        if (failure) throw failure;
        gpus.push(describe(entry, xml));
        reports.push(xml);
      } catch (cause) {
        lost.push({ index: Number(entry[1]), cause: messageOf(cause), needsReset: BROKEN.test(xml) });
      }
    }
    const uuids = gpus.map(({ uuid }) => uuid).join();
    if (uuids !== this.lasting.uuids) {
      this.lasting = { uuids, links: await readLinks(gpus, smi), capabilities: await readCapabilities(smi) };
    }
    const { links, capabilities } = this.lasting;
    return {
      driverVersion: element(reports[0], "driver_version"),
      cudaVersion: /^\d+\.\d+$/.exec(element(reports[0], "cuda_version"))?.[0],
      gpus: gpus.map((gpu) => ({ ...gpu, computeCapability: capabilities.get(gpu.uuid) })),
      lost,
      links,
      warnings: error ? [error.message] : [],
    };
  }
}

function describe([, index, model = "", uuid = "", migLines = ""]: RegExpExecArray, xml: string): Gpu {
  const migMode = element(xml, "current_mig");
  // The GPU's own memory comes after that of its MIG devices.
  const memoryMiB = numberIn(elements(xml, "fb_memory_usage").at(-1), "total") || undefined;
  const virtualization = element(xml, "virtualization_mode");
  const fault = BROKEN.exec(xml)?.[0];
  const gpu: Gpu = {
    uuid,
    index: Number(index),
    minor: numberIn(xml, "minor_number") ?? Number.NaN,
    model,
    pciAddress: toPciAddress(element(xml, "pci_bus_id")),
    memoryMiB,
    isMigCapable: /^(En|Dis)abled$/.test(migMode),
    isVgpu: virtualization ? virtualization === "VGPU" : undefined,
    clique: cliqueIn(element(xml, "fabric")),
    migDevices: migMode === "Enabled" ? migDevicesIn(migLines, xml) : undefined,
    ...(fault ? { fault: `nvidia-smi says: ${fault}`, needsReset: true } : resetStateIn(xml)),
  };
  if (gpu.fault && Number.isNaN(gpu.minor)) throw new Error(gpu.fault);
  return gpu;
}

function migDevicesIn(listed: string, xml: string): MigDevice[] {
  return [...listed.matchAll(LISTED_MIG)].map(([, profile = "", index, uuid = ""]) => {
    const own = elements(xml, "mig_device").find((device) => element(device, "index") === index);
    if (!own) throw new Error(`nvidia-smi lists MIG device ${index} but does not describe it`);
    return {
      uuid,
      index: Number(index),
      profile,
      gpuInstance: Number(element(own, "gpu_instance_id")),
      computeInstance: Number(element(own, "compute_instance_id")),
      size: {
        memory: numberIn(element(own, "fb_memory_usage"), "total"),
        multiprocessors: numberIn(own, "multiprocessor_count"),
        "engines.copy": numberIn(own, "copy_engine_count"),
        "engines.decoder": numberIn(own, "decoder_count"),
        "engines.encoder": numberIn(own, "encoder_count"),
        "engines.jpeg": numberIn(own, "jpg_count"),
        "engines.ofa": numberIn(own, "ofa_count"),
      },
    };
  });
}

function resetStateIn(xml: string): ReturnType<typeof resetState> {
  const reading = (name: string, yes: RegExp, no: string): boolean | undefined =>
    yes.test(element(xml, name)) || (element(xml, name) === no ? false : undefined);
  return resetState({
    remapPending: reading("remapped_row_pending", /^Yes$/, "No"),
    remapFailed: reading("remapped_row_failure", /^Yes$/, "No"),
    retirementPending: reading("pending_retirement", /^Yes$/, "No"),
    recoveryAction: reading("gpu_recovery_action", /Reset|Reboot|Drain/, "None"),
  });
}

function cliqueIn(fabric: string): string | undefined {
  const [cluster, clique] = [element(fabric, "clusterUuid").toLowerCase(), numberIn(fabric, "cliqueId")];
  const isJoined = element(fabric, "state") === "Completed" && element(fabric, "status") === "Success";
  return isJoined && /^[\da-f-]{36}$/.test(cluster) && /[^0-]/.test(cluster) ? `${cluster}.${clique ?? 0}` : undefined;
}

/** Empty before driver 510, which lacks the query. */
async function readCapabilities(smi: RunSmi): Promise<Map<string, number>> {
  const { output } = await smi("--query-gpu=uuid,compute_cap", "--format=csv,noheader");
  return new Map(output.matchAll(/^(GPU-\S+), (\d+\.\d+)$/gm).map(([, uuid = "", value]) => [uuid, Number(value)]));
}

function elements(xml: string, name: string): string[] {
  return [...xml.matchAll(new RegExp(`<${name}>(.*?)</${name}>`, "gs"))].map(([, content = ""]) => content.trim());
}

function element(xml: string | undefined, name: string): string {
  return elements(xml ?? "", name)[0] ?? "";
}

function numberIn(xml: string | undefined, name: string): number | undefined {
  const number = Number.parseInt(element(xml, name), 10);
  return Number.isNaN(number) ? undefined : number;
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
