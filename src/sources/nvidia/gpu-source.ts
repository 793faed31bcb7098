import { join } from "node:path";
import type { Directories, ResourceSpec } from "../../config/config.ts";
import { MAX_MPS_REPLICAS, type NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { ContainerEdits, Device } from "../../model/device.ts";
import type { AllocationRequest, Slots } from "../../model/resource.ts";
import { ignoreUnlessHung, readText, stat } from "../../runtime/async-files.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Notice } from "../../runtime/file-watcher.ts";
import { some } from "../../runtime/text.ts";
import { devpathBehind } from "../hardware/sys-device.ts";
import { hardwareAt } from "../hardware-keys.ts";
import type { Scan, Source } from "../source.ts";
import { chooseAligned } from "./aligned.ts";
import type { CdiSpec } from "./cdi.ts";
import type { CdiClass } from "./cdi-generator.ts";
import { makeCharLinks } from "./char-links.ts";
import * as edits from "./edits.ts";
import { type GpuSnapshot, linkScore } from "./gpu.ts";
import type { GpuMonitor } from "./gpu-monitor.ts";
import type { MpsDaemon } from "./mps-daemon.ts";
import { readMigNodes } from "./proc.ts";
import { indexOf, matches, type Unit, uuidOf } from "./selection.ts";
import type { XidHistory } from "./xid-history.ts";

/** The GPUs that one resource offers, after those that other resources take precedence for are removed. */
export interface Assignment {
  readonly units: readonly Unit[];
  readonly derived: readonly ResourceSpec[];
  readonly warnings: readonly string[];
}

export interface GpuSourceOptions {
  readonly spec: ResourceSpec;
  readonly settings: NvidiaSettings;
  readonly directories: Directories;
  readonly dryRun?: boolean;
  readonly monitor: GpuMonitor;
  readonly xidHistory: XidHistory;
  readonly mps?: MpsDaemon;
  readonly cdiSpecs: ReadonlyMap<CdiClass, CdiSpec>;
  readonly assignmentOf: (snapshot: GpuSnapshot) => Assignment;
  readonly close: () => void;
}

/** One resource's GPUs. It scans the monitor's latest snapshot, and never waits for the driver. */
export class GpuSource implements Source {
  /** The optional nodes that the last scan found. Allocate reads no file, so that it cannot hang. */
  private present?: edits.PresentNodes;

  constructor(private readonly options: GpuSourceOptions) {}

  async scan(notice: Notice): Promise<Scan | undefined> {
    const { monitor, xidHistory, settings, cdiSpecs, mps, assignmentOf, dryRun } = this.options;
    let readError = await this.findOptionalPaths(notice);
    const { snapshot, method, errors } = monitor;
    if (!snapshot) {
      if (errors.length === 0) return undefined;
      const warnings = errors.map((error) => `waiting for NVIDIA's driver: ${error}`);
      return { devices: [], warnings, doubt: warnings[0] };
    }

    await notice.content(xidHistory.path);
    await xidHistory.refresh();
    const specs = [...cdiSpecs.values()];
    const optional = edits.optionalPaths(settings).map((path) => [path, this.present?.has(path) ?? false] as const);
    for (const spec of specs) if (!monitor.isStale) await spec.sync(snapshot, optional, notice);
    // Waits for the CDI specs: after a reboot, kubelet restarts pods as soon as it has the device list.
    if ((!monitor.isStale && specs.some(({ names }) => !names)) || (mps && !mps.state)) return undefined;

    const { units, derived, warnings } = assignmentOf(snapshot);
    const missing =
      readError ??
      (await this.missingRequirement(notice).catch((error: unknown) => {
        readError = messageOf(error);
        return readError;
      }));
    const migNodes = units.some(({ mig }) => mig) ? await readMigNodes(settings.procDir) : undefined;
    const devices = await Promise.all(
      units.map(async (unit) => {
        const capabilities = unit.mig ? migNodes?.(unit.gpu, unit.mig) : [];
        const device = await this.describe(unit, snapshot, capabilities ?? []);
        readError ??= device.unhealthyReason;
        const noNodes =
          !capabilities && edits.passesNodes(settings) ? "the driver lists no device files for it" : undefined;
        const unhealthyReason = this.unhealthyReasonOf(unit, device) ?? device.unhealthyReason ?? missing ?? noNodes;
        return unhealthyReason === undefined ? device : { ...device, unhealthyReason };
      }),
    );
    const nodes = [
      ...edits.CONTROL_NODES.map((path) => edits.toNode(settings, path)),
      ...devices.flatMap(({ nodes }) => nodes),
    ];
    const withoutCdi = devices
      .filter((device) => device.unhealthyReason === undefined && this.lacksCdi(device))
      .map(({ attributes }) => attributes.index ?? "");
    const allWarnings = [
      ...errors,
      ...snapshot.warnings,
      ...snapshot.lost.map(({ index, cause }) => `GPU ${index} does not answer: ${cause}`),
      ...warnings,
      ...(withoutCdi.length > 0 ? [`GPU ${some(withoutCdi)} is served without CDI, since it is in no spec`] : []),
      ...[xidHistory.problem, ...specs.map(({ error }) => error)].filter((problem) => problem !== undefined),
      ...(dryRun ? [] : await makeCharLinks(edits.devRootOf(settings), new Set(nodes.map(({ hostPath }) => hostPath)))),
    ];
    return { devices, method, derived, warnings: allWarnings, doubt: readError ?? this.doubtAbout(snapshot) };
  }

  edits(granted: readonly Device[]): ContainerEdits {
    const { spec, settings, cdiSpecs } = this.options;
    const inCdi = (cdiClass: CdiClass, name: string): boolean => cdiSpecs.get(cdiClass)?.names?.has(name) ?? false;
    return edits.gpuEdits(spec.name, settings, granted, inCdi, this.present ?? new Map());
  }

  /** Chooses by NVLink and PCIe topology. Applies only to whole GPUs without replicas. */
  prefer(slots: Slots, choice: AllocationRequest): string[] | undefined {
    const { monitor, spec } = this.options;
    const shared = (device: Device): boolean =>
      (device.replicas ?? spec.replicas) > 1 || "migProfile" in device.attributes;
    if (slots.values().some(shared)) return undefined;
    // Uses the resource's order, since kubelet's is random and equal requests should get equal answers.
    const offered = new Set(choice.available);
    const available = [...slots]
      .filter(([id, { unhealthyReason }]) => offered.has(id) && unhealthyReason === undefined)
      .map(([id]) => id);
    return chooseAligned({ ...choice, available }, (oneId, otherId) => {
      const [one, other] = [slots.get(oneId), slots.get(otherId)];
      if (!one || !other) return 0;
      const [first, second] = one.id < other.id ? [one, other] : [other, one];
      const known = monitor.snapshot?.links[first.id]?.[second.id];
      return known || linkScore(0, one.numaNodes[0] === other.numaNodes[0] ? "NODE" : "SYS");
    });
  }

  close(): void {
    this.options.mps?.close();
    this.options.close();
  }

  /** Also wakes the monitor when the driver's control node appears. Returns the error of a path that hangs. */
  private async findOptionalPaths(notice: Notice): Promise<string | undefined> {
    const { settings, monitor, directories } = this.options;
    const places = edits.optionalNodes(settings, directories.dev);
    const existing = new Set<string>();
    const find = async (path: string): Promise<undefined> => {
      await notice.path(path);
      if (await stat(path)) existing.add(path);
    };
    const errors = await Promise.all(places.map(({ seenAt }) => find(seenAt).catch(messageOf)));
    const found = places.filter(({ seenAt }) => existing.has(seenAt)).reverse();
    const present = new Map(found.map(({ containerPath, hostPath }) => [containerPath, hostPath]));
    if (present.has("/dev/nvidiactl") && this.present?.has("/dev/nvidiactl") === false) monitor.retry();
    this.present = present;
    return errors.find((error) => error !== undefined);
  }

  private async describe(unit: Unit, { driverVersion }: GpuSnapshot, capabilities: readonly string[]): Promise<Device> {
    const {
      settings,
      directories: { sys: sysRoot },
    } = this.options;
    const { gpu, mig } = unit;
    const [node, pciDevice] = [`/dev/nvidia${gpu.minor}`, join(sysRoot, "bus/pci/devices", gpu.pciAddress)];
    const { gpuKeys, ...placement } = await locate(sysRoot, edits.toNode(settings, node).hostPath, pciDevice);
    return {
      id: uuidOf(unit),
      ...placement,
      attributes: {
        uuid: uuidOf(unit),
        index: indexOf(unit),
        model: gpu.model,
        pciAddress: gpu.pciAddress,
        driverVersion,
        ...(mig ? { migProfile: mig.profile } : gpu.memoryMiB && { memoryMiB: String(gpu.memoryMiB) }),
      },
      replicas: settings.share.find(({ gpus }) => matches(gpus, unit))?.replicas,
      nodes: [node, ...capabilities].map((path) => edits.toNode(settings, path)),
      // A MIG device conflicts with its whole GPU, but not with the GPU's other MIG devices.
      hardware: mig ? gpuKeys.map((key) => `${key}/${mig.uuid}`) : gpuKeys,
    };
  }

  private unhealthyReasonOf({ gpu, mig }: Unit, device: Device): string | undefined {
    const { spec, settings, monitor, xidHistory, cdiSpecs } = this.options;
    const failure = xidHistory.reason(gpu, mig, settings.health) ?? gpu.fault ?? monitor.outage;
    if (failure !== undefined) return failure;
    if (gpu.needsReset) return `the driver asks for a reset: ${gpu.resetCause}`;
    if (this.lacksCdi(device) && !edits.worksWithoutCdi(settings))
      return cdiSpecs.get("gpu")?.error ?? "it is not in the CDI spec";
    if (settings.mpsRoot && mig) return "MPS cannot share MIG devices";
    const maxClients = (gpu.computeCapability ?? 7.5) < 7.5 ? 16 : MAX_MPS_REPLICAS;
    const tooManyReplicas = settings.mpsRoot && (device.replicas ?? spec.replicas) > maxClients;
    return tooManyReplicas ? `MPS serves at most ${maxClients} replicas of this GPU` : undefined;
  }

  /** These make GPUs unhealthy, but say nothing about whether a running pod can use its own. */
  private doubtAbout({ lost }: GpuSnapshot): string | undefined {
    const { settings, monitor, cdiSpecs } = this.options;
    const unknown = lost.find(({ mayWork }) => mayWork);
    const cdiError = edits.worksWithoutCdi(settings) ? undefined : cdiSpecs.get("gpu")?.error;
    return monitor.outage ?? (unknown ? `GPU ${unknown.index} is not identified: ${unknown.cause}` : cdiError);
  }

  private lacksCdi(device: Device): boolean {
    const cdi = this.options.cdiSpecs.get("gpu");
    return cdi !== undefined && !cdi.names?.has(edits.runtimeId(device, this.options.settings));
  }

  /** Reports a missing IMEX channel or MPS daemon, without which no GPU of this resource works. */
  private async missingRequirement(notice: Notice): Promise<string | undefined> {
    const { settings, mps } = this.options;
    const required = settings.imex.required ? settings.imex.channels.map(edits.imexPath) : [];
    const channel = required.find((path) => !this.present?.has(path));
    if (channel) return `waiting for a required IMEX channel: there is no ${channel}`;
    if (!settings.mpsRoot) return undefined;
    const shm = join(settings.mpsRoot, "shm");
    await notice.path(shm);
    const error = mps?.state?.error ?? ((await stat(shm)) ? undefined : `there is no ${shm}`);
    return error && `waiting for the MPS control daemon: ${error}`;
  }
}

/** A GPU's hardware keys and NUMA node. If one of its paths hangs, it is unhealthy. */
async function locate(
  sysRoot: string,
  node: string,
  pciDevice: string,
): Promise<{ gpuKeys: string[]; numaNodes: number[]; unhealthyReason?: string }> {
  try {
    const gpuKeys = [await hardwareAt(sysRoot, node), (await devpathBehind(pciDevice)) ?? []].flat();
    const numaNode = Number.parseInt((await readText(join(pciDevice, "numa_node")).catch(ignoreUnlessHung)) ?? "", 10);
    return { gpuKeys, numaNodes: numaNode >= 0 ? [numaNode] : [] };
  } catch (error) {
    return { gpuKeys: [], numaNodes: [], unhealthyReason: messageOf(error) };
  }
}
