import { join } from "node:path";
import { readText, stat } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { cannot } from "../../runtime/errors.ts";
import type { Notice } from "../../runtime/file-watcher.ts";
import { writeAtomically } from "../../runtime/ordered-files.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { type CdiJob, generateSpec, specIn } from "./cdi-generator.ts";
import { CDI_VENDOR } from "./edits.ts";
import type { GpuSnapshot } from "./gpu.ts";
import { indexOf, type Unit, uuidOf } from "./selection.ts";
import type { SpecEdits } from "./spec-changes.ts";

const BACKOFF = { firstMs: 500, capMs: 300_000 };

interface Hardware {
  readonly fingerprint: string;
  readonly units: readonly Unit[];
  readonly onlyDevices?: readonly string[];
}

/** Keeps one CDI spec file written: again whenever the GPUs, the driver or its nodes change, or the file is deleted. */
export class CdiSpec {
  /** The devices in the file that can be used; undefined until the first attempt is over. */
  names?: ReadonlySet<string>;
  error?: string;
  private readonly path: string;
  private readonly queue: WorkQueue<void>;
  private running?: AbortController;
  /** Absent while the GPUs are released. */
  private hardware?: Hardware;
  /** What the file holds, and the fingerprint that it was made for, if that is known. */
  private file?: { readonly devices: SpecEdits["devices"]; readonly fingerprint?: string };
  /** Whether each optional node exists. The resources that share this spec each look for their own. */
  private readonly optionalNodes = new Map<string, boolean>();

  constructor(
    private readonly job: CdiJob,
    private readonly clock: Clock,
    private readonly changed: () => void,
    private readonly dryRun = false,
  ) {
    this.path = join(job.cdi.directory, `${CDI_VENDOR}-${job.cdiClass}.json`);
    this.queue = new WorkQueue({ clock, backoff: BACKOFF, handle: () => this.write(), onError() {} });
  }

  async sync(
    { gpus, lost, driverVersion }: GpuSnapshot,
    optionalNodes: Iterable<readonly [path: string, exists: boolean]>,
    notice: Notice,
  ): Promise<void> {
    for (const [path, exists] of optionalNodes) this.optionalNodes.set(path, exists);
    const answering = gpus.filter((gpu) => gpu.fault === undefined);
    const units = answering.flatMap((gpu): Unit[] => gpu.migDevices?.map((mig) => ({ gpu, mig })) ?? [{ gpu }]);
    const fingerprint = JSON.stringify([
      driverVersion,
      units.map((unit) => [uuidOf(unit), indexOf(unit), unit.gpu.minor]),
      [...this.optionalNodes].flatMap(([path, exists]) => (exists ? path : [])).sort(),
    ]);
    const isChanged = fingerprint !== this.hardware?.fingerprint;
    if (isChanged) {
      // nvidia-ctk fails on the first GPU that does not answer, so it is then given only the working ones.
      const isRestricted = lost.length + gpus.length > answering.length && this.job.cdiClass === "gpu";
      this.hardware = { fingerprint, units, onlyDevices: isRestricted ? units.map(uuidOf) : undefined };
      this.names = this.usableNames();
      this.queue.retryNow();
    }
    // Nothing is awaited before this point, so that a `pause` cannot be undone.
    await notice.path(this.path);
    if (!isChanged && this.names?.size && !this.dryRun && !(await stat(this.path).catch(() => undefined))) {
      this.setResult({ devices: [] });
      this.queue.retryNow();
    }
  }

  /** nvidia-ctk opens the GPUs, so it is not run again until the next `sync`. */
  pause(): void {
    this.hardware = undefined;
    this.running?.abort();
  }

  close(): void {
    void this.queue.stop();
    this.pause();
  }

  private async write(): Promise<Outcome> {
    if (!this.hardware) return undefined;
    const { fingerprint, onlyDevices } = this.hardware;
    this.running = new AbortController();
    const { signal } = this.running;
    try {
      const { spec, warning } = await generateSpec(this.job, onlyDevices, { clock: this.clock, signal });
      if (!this.dryRun) await writeAtomically(this.path, JSON.stringify(spec), 0o644);
      this.setResult({ devices: spec.devices, fingerprint }, warning);
      return undefined;
    } catch (error) {
      if (signal.aborted) return undefined;
      this.setResult({ devices: await this.devicesOnDisk() }, cannot(`write ${this.path}`, error).message);
      throw error;
    }
  }

  private async devicesOnDisk(): Promise<SpecEdits["devices"]> {
    try {
      return specIn((await readText(this.path)) ?? "", this.job.cdiClass).devices;
    } catch {
      return [];
    }
  }

  private setResult(file: CdiSpec["file"], error?: string): void {
    [this.file, this.error] = [file, error];
    this.names = this.usableNames();
    this.changed();
  }

  private usableNames(): Set<string> | undefined {
    const { file, hardware, job } = this;
    if (!file) return undefined;
    const isCurrent = job.cdiClass !== "gpu" || (hardware && file.fingerprint === hardware.fingerprint);
    if (isCurrent) return new Set(file.devices.map(({ name }) => name));
    return new Set(hardware?.units.flatMap((unit) => namesStillRight(unit, file.devices)));
  }
}

/** In a spec that was made for other hardware, an index or a device file may now be another GPU's. */
function namesStillRight(unit: Unit, devices: SpecEdits["devices"]): string[] {
  const [byUuid, byIndex] = [uuidOf(unit), indexOf(unit)].map((name) => devices.find((one) => one.name === name));
  const minors = byUuid?.containerEdits?.deviceNodes?.flatMap(({ path }) => /\/nvidia(\d+)$/.exec(path)?.[1] ?? []);
  if (!byUuid || minors?.some((minor) => Number(minor) !== unit.gpu.minor)) return [];
  const isSame = byIndex && Bun.deepEquals(byIndex.containerEdits, byUuid.containerEdits);
  return isSame ? [byUuid.name, byIndex.name] : [byUuid.name];
}
