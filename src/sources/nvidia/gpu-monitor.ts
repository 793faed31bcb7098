import { join } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { Cancel } from "../../runtime/clock.ts";
import { cannot, messageOf } from "../../runtime/errors.ts";
import { readText, stat } from "../../runtime/files.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { SourceContext } from "../source.ts";
import { type Gpu, isWellFormed, type LostGpu, type Survey, type Xid } from "./gpu.ts";
import { KernelLog } from "./kernel-log.ts";
import { surveyProc } from "./proc.ts";
import { findTool, runTool, type ToolOptions, workerMessages } from "./programs.ts";
import { SmiSurveyor } from "./smi.ts";
import { counts, type Health, type XidHistory } from "./xid-history.ts";

const BACKOFF = { firstMs: 100, capMs: 10_000 };
const WORKER_INTERVAL_MS = 5000;
const KERNEL_LOG_POLL_MS = 1000;

type DriverSettings = Pick<NvidiaSettings, "discovery" | "timeoutSeconds" | "driverRoot" | "procDir" | "kernelLog">;

export interface GpuMonitorOptions extends SourceContext {
  readonly settings: DriverSettings;
  readonly faults: XidHistory;
  /** Those of the resources now open. */
  readonly policies: () => readonly Health[];
  readonly changed: () => void;
}

type Task = "survey" | "kernel log";

/** Keeps the latest survey of the GPUs, by the best way that the host allows, and passes XIDs on to the faults. */
export class GpuMonitor {
  /** Outlives a failure of the driver. A GPU that has gone stays in it, with a fault. */
  survey?: Survey;
  method?: string;
  /** Set while the driver fails so that no GPU can be trusted. */
  outage?: string;
  readonly errors = new Map<Task, string>();

  private readonly queue: WorkQueue<Task>;
  private readonly smi = new SmiSurveyor();
  private attempt = new AbortController();
  private cancelWatchdog?: Cancel;
  /** Unknown until a worker has been tried. */
  private hasFfi?: boolean;
  private log?: KernelLog;
  private closed = false;

  constructor(private readonly options: GpuMonitorOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: BACKOFF,
      handle: async (task) => (task === "survey" ? this.follow() : this.readKernelLog()),
      onError: (task, error) => this.failed(task, messageOf(error)),
    });
    this.queue.add("survey");
  }

  /** For when there is a sign that a missing driver has come. */
  retry(): void {
    if (this.errors.has("survey")) this.queue.retryNow("survey");
  }

  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.cancelWatchdog?.();
    this.attempt.abort();
    this.log?.close();
  }

  private async follow(): Promise<Outcome> {
    const { discovery, driverRoot, timeoutSeconds } = this.options.settings;
    const intervalMs = (timeoutSeconds * 1000) / 4;
    this.attempt = new AbortController();
    const tools = { driverRoot, signal: this.attempt.signal };
    try {
      this.expectAnswer();
      if (discovery === "nvml" || (discovery === "auto" && this.hasFfi !== false))
        await this.followWorker(intervalMs, tools);
      await this.surveyWithoutFfi(tools);
      return { againInMs: intervalMs };
    } catch (error) {
      throw tools.signal.aborted ? tools.signal.reason : error;
    } finally {
      this.cancelWatchdog?.();
    }
  }

  /** Returns only where FFI is denied and another way may be tried. */
  private async followWorker(intervalMs: number, tools: ToolOptions): Promise<void> {
    try {
      for await (const message of workerMessages(Math.min(intervalMs, WORKER_INTERVAL_MS), tools)) {
        tools.signal.throwIfAborted();
        this.expectAnswer();
        if ("survey" in message) this.accept(message.survey, "NVML");
        else if ("xid" in message) this.record(message.xid);
        else if ("error" in message) throw new Error(message.error);
        else this.hasFfi = message.hasFfi;
      }
    } catch (error) {
      // A host may deny FFI by killing the worker before it can say so.
      if (this.hasFfi || tools.signal.aborted) throw error;
    }
    if (this.options.settings.discovery === "nvml") throw new Error("NVML needs FFI, which this host denies");
    this.hasFfi = false;
  }

  private async surveyWithoutFfi(tools: ToolOptions): Promise<void> {
    const { discovery, driverRoot, procDir } = this.options.settings;
    const tool = discovery === "proc" ? undefined : findTool("nvidia-smi", join(driverRoot, "usr/bin"));
    if (!tool && discovery === "nvidia-smi") throw new Error("nvidia-smi is not installed");
    const survey = tool
      ? await this.smi.survey((...args) => {
          tools.signal.throwIfAborted();
          this.expectAnswer();
          return runTool(tool, args, tools);
        })
      : await surveyProc(procDir);
    tools.signal.throwIfAborted();
    const way = tool ? "nvidia-smi" : "/proc/driver/nvidia";
    // First in the queue, so that XIDs logged while the agent was down are known before any GPU is listed.
    this.queue.add("kernel log");
    this.accept(survey, `${way} and the kernel log${this.hasFfi === false ? ", since FFI is denied" : ""}`);
  }

  private expectAnswer(): void {
    const { clock, settings, changed } = this.options;
    this.cancelWatchdog?.();
    this.cancelWatchdog = clock.after(settings.timeoutSeconds * 1000, () => {
      // Said now, since a process that is stuck in the driver may never die.
      this.outage = `the driver has not answered for ${settings.timeoutSeconds} s`;
      this.errors.set("survey", this.outage);
      this.attempt.abort(new Error(this.outage));
      changed();
    });
  }

  private failed(task: Task, message: string): void {
    if (this.closed) return;
    // One crash says nothing about the GPUs, provided that the next worker gets an answer.
    if (task === "survey" && this.errors.has(task)) this.outage = message;
    this.errors.set(task, message);
    this.options.changed();
  }

  private accept(found: Survey, method: string): void {
    const { faults, policies, changed, log } = this.options;
    const survey = withEarlierGpus(found, this.survey?.gpus ?? []);
    const quietMs = 1000 * Math.max(...policies().map(({ recoverAfterSeconds }) => recoverAfterSeconds));
    const recovered = faults.review(survey.gpus, this.driverLoad(), quietMs);
    if (method !== this.method) log("info", `finding NVIDIA GPUs through ${method}`, { driver: survey.driverVersion });
    const same = !this.errors.delete("survey") && method === this.method && Bun.deepEquals(survey, this.survey);
    Object.assign(this, { survey, method, outage: undefined });
    if (recovered || !same) changed();
  }

  /** True where it counts for some resource. */
  private record(event: Xid): boolean {
    const { faults, policies, changed } = this.options;
    if (!policies().some((health) => counts(event.xid, health))) return false;
    for (const gpu of event.gpu ? [event.gpu] : (this.survey?.gpus.map(({ uuid }) => uuid) ?? [])) {
      if (faults.record({ ...event, gpu }, this.driverLoad())) changed();
    }
    return true;
  }

  private readKernelLog(): Outcome {
    const { faults, settings, changed } = this.options;
    try {
      const opening = !this.log;
      this.log ??= new KernelLog(settings.kernelLog);
      const xids = this.log.read();
      const boot = this.bootId();
      const mark = faults.kernelLog?.boot === boot ? faults.kernelLog.sequence : undefined;
      // What was logged before the agent first ran in this boot may have been put right long ago.
      const after = mark ?? (opening ? this.log.sequence : -1);
      const counted = xids.filter(({ sequence, pciSlot, xid }) => {
        const gpu = this.survey?.gpus.find(({ pciAddress }) => pciAddress.startsWith(pciSlot));
        return sequence > after && gpu && this.record({ gpu: gpu.uuid, xid });
      });
      if (mark === undefined || counted.length > 0) faults.kernelLog = { boot, sequence: this.log.sequence };
    } catch (error) {
      throw cannot(`read XIDs from ${settings.kernelLog}`, error);
    }
    if (this.errors.delete("kernel log")) changed();
    return { againInMs: KERNEL_LOG_POLL_MS };
  }

  private bootId(): string {
    return readText(join(this.options.settings.procDir, "sys/kernel/random/boot_id"))?.trim() ?? "";
  }

  /** Sysfs gives a module's directory a new inode number at each load. */
  private driverLoad(): string {
    return `${this.bootId()}/${stat(join(this.options.directories.sys, "module/nvidia"))?.ino ?? ""}`;
  }
}

function withEarlierGpus(found: Survey, earlier: readonly Gpu[]): Survey {
  const sound = found.gpus.filter(isWellFormed);
  const odd = found.gpus.filter((gpu) => !sound.includes(gpu));
  const lost = [...found.lost, ...odd.map(({ index }) => ({ index, cause: "the driver's description is malformed" }))];
  const gone = earlier
    .filter(({ uuid }) => !sound.some((gpu) => gpu.uuid === uuid))
    .map((gpu) => {
      const loss: LostGpu | undefined = lost.find(({ index }) => index === gpu.index);
      return { ...gpu, fault: loss?.cause ?? "the driver no longer lists it", needsReset: loss?.needsReset };
    });
  return { ...found, lost, gpus: [...sound, ...gone].sort((one, other) => one.index - other.index) };
}
