import { dirname, join } from "node:path";
import * as v from "valibot";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { readText, stat } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { cannot, messageOf } from "../../runtime/errors.ts";
import type { Notice } from "../../runtime/file-watcher.ts";
import { writeAtomically } from "../../runtime/ordered-files.ts";
import { WorkQueue } from "../../runtime/work-queue.ts";
import { type SpecEdits, stripContainerPathRoot } from "./container-path-root.ts";
import { CDI_VENDOR, devRootOf } from "./edits.ts";
import type { GpuSnapshot } from "./gpu.ts";
import { findTool, runTool } from "./programs.ts";

const BACKOFF = { firstMs: 500, capMs: 300_000 };
const MODES = { gpu: "nvml", "imex-channel": "imex", gds: "gds", mofed: "mofed", gdrcopy: "gdrcopy" };
const Spec = v.looseObject({ kind: v.string(), devices: v.array(v.looseObject({ name: v.string() })) });
type Spec = v.InferOutput<typeof Spec> & SpecEdits;

export type CdiClass = keyof typeof MODES;

/** All inputs of one CDI spec file. Resources with equal jobs share one `CdiSpec`. */
export interface CdiJob {
  readonly kind: string;
  readonly path: string;
  readonly toolDirectory: string;
  readonly args: readonly string[];
  readonly driverRoot: string;
  readonly containerPathRoot?: string;
  readonly timeoutSeconds: number;
}

export function cdiJob(cdiClass: CdiClass, settings: NvidiaSettings): CdiJob {
  const { cdi, driverRoot, timeoutSeconds } = settings;
  const args = [
    "cdi",
    "generate",
    "--format=json",
    `--mode=${MODES[cdiClass]}`,
    `--vendor=${CDI_VENDOR}`,
    `--class=${cdiClass}`,
    // Names each GPU both ways, so that running pods' CDI names still resolve after `idStrategy` changes.
    "--device-name-strategy=index",
    "--device-name-strategy=uuid",
    `--driver-root=${driverRoot}`,
    `--dev-root=${devRootOf(settings)}`,
    `--nvidia-ctk-path=${cdi.hookPath}`,
    ...cdi.featureFlags.map((flag) => `--feature-flag=${flag}`),
    ...cdi.disableHooks.map((hook) => `--disable-hook=${hook}`),
    ...cdi.enableHooks.map((hook) => `--enable-hook=${hook}`),
  ];
  const path = join(cdi.directory, `${CDI_VENDOR}-${cdiClass}.json`);
  const toolDirectory = dirname(cdi.hookPath);
  return {
    kind: `${CDI_VENDOR}/${cdiClass}`,
    path,
    toolDirectory,
    args,
    driverRoot,
    containerPathRoot: cdi.containerPathRoot,
    timeoutSeconds,
  };
}

/** Generates one CDI spec with nvidia-ctk, and again whenever the GPUs, the driver or its nodes change, or the file is deleted. */
export class CdiSpec {
  /** The devices in the file; undefined until the first attempt is over. */
  names?: ReadonlySet<string>;
  error?: string;
  private readonly queue: WorkQueue<void>;
  private closed = false;
  private running?: AbortController;
  private hardware?: { readonly fingerprint: string; readonly args: readonly string[] };

  constructor(
    private readonly job: CdiJob,
    private readonly clock: Clock,
    private readonly changed: () => void,
    private readonly dryRun = false,
  ) {
    this.queue = new WorkQueue({
      clock,
      backoff: BACKOFF,
      handle: async () => {
        try {
          return this.setResult(await this.write());
        } catch (error) {
          // If generating fails, the devices in the existing file stay usable.
          this.setResult(await this.namesOnDisk(), cannot(`write ${job.path}`, error).message);
          throw error;
        }
      },
      onError() {},
    });
  }

  async sync(
    { gpus, lost, driverVersion }: GpuSnapshot,
    presentNodes: ReadonlySet<string>,
    notice: Notice,
  ): Promise<void> {
    await notice.path(this.job.path);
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
      const restricted = lost.length + gpus.length > answering.length && this.job.args.includes("--mode=nvml");
      this.hardware = { fingerprint, args: restricted ? devices.map((uuid) => `--device-id=${uuid}`) : [] };
      this.queue.retryNow();
    } else if (this.names?.size && !this.dryRun && !(await stat(this.job.path).catch(() => undefined))) {
      this.setResult(new Set());
      this.queue.retryNow();
    }
  }

  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.running?.abort();
  }

  private async write(): Promise<Set<string>> {
    const { path, toolDirectory, args, driverRoot, timeoutSeconds } = this.job;
    const tool = await findTool("nvidia-ctk", toolDirectory);
    if (!tool) throw new Error("nvidia-ctk is not installed");
    if (this.closed) throw new Error("it is no longer wanted");
    const running = new AbortController();
    this.running = running;
    const cancel = this.clock.after(timeoutSeconds * 1000, () => running.abort());
    const options = { driverRoot, signal: running.signal };
    const { output, error } = await runTool(tool, [...args, ...(this.hardware?.args ?? [])], options).finally(cancel);
    if (running.signal.aborted) throw new Error(`nvidia-ctk has not finished in ${timeoutSeconds} s`);
    if (error) throw error;
    const spec = this.specIn(output);
    stripContainerPathRoot(spec, this.job.containerPathRoot ?? "");
    if (!this.dryRun) await writeAtomically(path, JSON.stringify(spec), 0o644);
    return namesIn(spec);
  }

  /** With some feature flags, nvidia-ctk prints specs of other kinds too, one after another. */
  private specIn(text: string): Spec {
    try {
      const specs = text.split(/(?<=\})\s*(?=\{\s*"cdiVersion")/).map((one) => v.parse(Spec, JSON.parse(one)));
      const spec = specs.find(({ kind }) => kind === this.job.kind);
      if (!spec) throw new Error("it is of another kind");
      return spec as Spec;
    } catch (error) {
      throw new Error(`nvidia-ctk gave no spec for ${this.job.kind}: ${messageOf(error).slice(0, 200)}`);
    }
  }

  private async namesOnDisk(): Promise<Set<string>> {
    try {
      return namesIn(this.specIn((await readText(this.job.path)) ?? ""));
    } catch {
      return new Set();
    }
  }

  private setResult(names: ReadonlySet<string>, error?: string): undefined {
    Object.assign(this, { names, error });
    this.changed();
  }
}

function namesIn({ devices }: Spec): Set<string> {
  return new Set(devices.map(({ name }) => name));
}
