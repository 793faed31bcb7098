import { join } from "node:path";
import { readText, stat } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { cannot } from "../../runtime/errors.ts";
import type { Notice } from "../../runtime/file-watcher.ts";
import { writeAtomically } from "../../runtime/ordered-files.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { type CdiJob, generateSpec, type Spec, specIn } from "./cdi-generator.ts";
import { CDI_VENDOR } from "./edits.ts";
import type { GpuSnapshot } from "./gpu.ts";

const BACKOFF = { firstMs: 500, capMs: 300_000 };

/** Keeps one CDI spec file written: again whenever the GPUs, the driver or its nodes change, or the file is deleted. */
export class CdiSpec {
  /** The devices in the file; undefined until the first attempt is over. */
  names?: ReadonlySet<string>;
  error?: string;
  private readonly path: string;
  private readonly queue: WorkQueue<void>;
  private running?: AbortController;
  /** Absent while the GPUs are released. */
  private hardware?: { readonly fingerprint: string; readonly onlyDevices?: readonly string[] };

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
    presentNodes: Iterable<string>,
    notice: Notice,
  ): Promise<void> {
    await notice.path(this.path);
    const answering = gpus.filter((gpu) => gpu.fault === undefined);
    const devices = answering.flatMap((gpu) => gpu.migDevices?.map(({ uuid }) => uuid) ?? gpu.uuid);
    const fingerprint = JSON.stringify([
      driverVersion,
      devices,
      answering.map(({ index, minor }) => [index, minor]),
      [...presentNodes].sort(),
    ]);
    if (fingerprint !== this.hardware?.fingerprint) {
      // nvidia-ctk fails on the first GPU that does not answer, so it is then given only the working ones.
      const isRestricted = lost.length + gpus.length > answering.length && this.job.cdiClass === "gpu";
      this.hardware = { fingerprint, onlyDevices: isRestricted ? devices : undefined };
      this.queue.retryNow();
    } else if (this.names?.size && !this.dryRun && !(await stat(this.path).catch(() => undefined))) {
      this.setResult(new Set());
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
    this.running = new AbortController();
    const { signal } = this.running;
    try {
      const { spec, warning } = await generateSpec(this.job, this.hardware.onlyDevices, { clock: this.clock, signal });
      if (!this.dryRun) await writeAtomically(this.path, JSON.stringify(spec), 0o644);
      this.setResult(namesIn(spec), warning);
      return undefined;
    } catch (error) {
      if (signal.aborted) return undefined;
      // If generating fails, the devices in the existing file stay usable.
      this.setResult(await this.namesOnDisk(), cannot(`write ${this.path}`, error).message);
      throw error;
    }
  }

  private async namesOnDisk(): Promise<Set<string>> {
    try {
      return namesIn(specIn((await readText(this.path)) ?? "", this.job.cdiClass));
    } catch {
      return new Set();
    }
  }

  private setResult(names: ReadonlySet<string>, error?: string): void {
    Object.assign(this, { names, error });
    this.changed();
  }
}

function namesIn({ devices }: Spec): Set<string> {
  return new Set(devices.map(({ name }) => name));
}
