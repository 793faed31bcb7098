import { join } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import { readText, stat } from "../../runtime/async-files.ts";
import type { Cancel } from "../../runtime/clock.ts";
import { cannot, messageOf } from "../../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { SourceContext } from "../source.ts";
import { type Gpu, type GpuSnapshot, isWellFormed, type LostGpu, type Xid } from "./gpu.ts";
import { KernelLog } from "./kernel-log.ts";
import { readProcGpus } from "./proc.ts";
import { findTool, runTool, type ToolOptions, workerMessages } from "./programs.ts";
import { SmiReader } from "./smi.ts";
import { type Health, isFatalXid, type XidHistory } from "./xid-history.ts";

const BACKOFF = { firstMs: 100, capMs: 10_000 };
const WORKER_INTERVAL_MS = 5000;
const KERNEL_LOG_POLL_MS = 1000;

type DriverSettings = Pick<NvidiaSettings, "discovery" | "timeoutSeconds" | "driverRoot" | "procDir" | "kernelLog">;

export interface GpuMonitorOptions extends SourceContext {
  readonly settings: DriverSettings;
  readonly xidHistory: XidHistory;
  /** The health settings of all open resources. */
  readonly policies: () => readonly Health[];
  readonly changed: () => void;
}

type Task = "poll" | "kernel log";

/** Polls the GPUs through NVML, nvidia-smi or /proc, whichever the host allows first, and records their XIDs. */
export class GpuMonitor {
  /** The last good snapshot, kept while the driver fails. A GPU that has disappeared stays in it, with `fault` set. */
  snapshot?: GpuSnapshot;
  method?: string;
  /** Why all GPUs are unhealthy: the driver hangs, or has failed twice in a row. */
  outage?: string;
  readonly errors = new Map<Task, string>();

  private readonly queue: WorkQueue<Task>;
  private readonly smi = new SmiReader();
  private attempt = new AbortController();
  private cancelWatchdog?: Cancel;
  /** Unknown until a worker has been tried. */
  private hasFfi?: boolean;
  private log?: KernelLog;
  private bootId = "";
  /** Identifies this boot and this load of the driver: sysfs gives a module's directory a new inode at each load. */
  private driverLoad = "";
  private closed = false;

  constructor(private readonly options: GpuMonitorOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: BACKOFF,
      handle: async (task) => (task === "poll" ? this.poll() : this.readKernelLog()),
      onError: (task, error) => this.failed(task, messageOf(error)),
    });
    this.queue.add("poll");
  }

  /** Retries a failed poll now, without the backoff. Called when /dev/nvidiactl appears. */
  retry(): void {
    if (this.errors.has("poll")) this.queue.retryNow("poll");
  }

  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.cancelWatchdog?.();
    this.attempt.abort();
    this.log?.close();
  }

  private async poll(): Promise<Outcome> {
    const { discovery, driverRoot, timeoutSeconds } = this.options.settings;
    const intervalMs = (timeoutSeconds * 1000) / 4;
    if (!this.options.xidHistory.isReady) await this.options.xidHistory.refresh();
    if (this.closed) return undefined;
    this.attempt = new AbortController();
    const tools = { driverRoot, signal: this.attempt.signal };
    try {
      this.resetWatchdog();
      if (discovery === "nvml" || (discovery === "auto" && this.hasFfi !== false))
        await this.readWorker(intervalMs, tools);
      await this.pollWithoutFfi(tools);
      return { againInMs: intervalMs };
    } catch (error) {
      throw tools.signal.aborted ? tools.signal.reason : error;
    } finally {
      this.cancelWatchdog?.();
    }
  }

  /** Reads the NVML worker's messages. Returns only if FFI is denied and another method may be tried. */
  private async readWorker(intervalMs: number, tools: ToolOptions): Promise<void> {
    try {
      for await (const message of workerMessages(Math.min(intervalMs, WORKER_INTERVAL_MS), tools)) {
        tools.signal.throwIfAborted();
        this.resetWatchdog();
        await this.identifyDriverLoad();
        if ("survey" in message) this.accept(message.survey, "NVML");
        else if ("xid" in message) this.record(message.xid);
        else if ("error" in message) throw new Error(message.error);
        else this.hasFfi = message.hasFfi;
      }
    } catch (error) {
      // A host may deny FFI by killing the worker before it reports `hasFfi`.
      if (this.hasFfi || tools.signal.aborted) throw error;
    }
    if (this.options.settings.discovery === "nvml") throw new Error("NVML needs FFI, which this host denies");
    this.hasFfi = false;
  }

  private async pollWithoutFfi(tools: ToolOptions): Promise<void> {
    const { discovery, driverRoot, procDir } = this.options.settings;
    const tool = discovery === "proc" ? undefined : await findTool("nvidia-smi", join(driverRoot, "usr/bin"));
    if (!tool && discovery === "nvidia-smi") throw new Error("nvidia-smi is not installed");
    const snapshot = tool
      ? await this.smi.read((...args) => {
          tools.signal.throwIfAborted();
          this.resetWatchdog();
          return runTool(tool, args, tools);
        })
      : await readProcGpus(procDir);
    await this.identifyDriverLoad();
    tools.signal.throwIfAborted();
    const origin = tool ? "nvidia-smi" : "/proc/driver/nvidia";
    // Queued before the snapshot is accepted, so that XIDs logged while the agent was down apply to the first list.
    this.queue.add("kernel log");
    this.accept(snapshot, `${origin} and the kernel log${this.hasFfi === false ? ", since FFI is denied" : ""}`);
  }

  private resetWatchdog(): void {
    const { clock, settings, changed } = this.options;
    this.cancelWatchdog?.();
    this.cancelWatchdog = clock.after(settings.timeoutSeconds * 1000, () => {
      // Reports the outage before the process exits, since one that is stuck in the driver may never do so.
      this.outage = `the driver has not answered for ${settings.timeoutSeconds} s`;
      this.errors.set("poll", this.outage);
      this.attempt.abort(new Error(this.outage));
      changed();
    });
  }

  private failed(task: Task, message: string): void {
    if (this.closed) return;
    // Only a second failure in a row makes the GPUs unhealthy: a single crash of the worker does not.
    if (task === "poll" && this.errors.has(task)) this.outage = message;
    this.errors.set(task, message);
    this.options.changed();
  }

  private accept(found: GpuSnapshot, method: string): void {
    const { xidHistory, policies, changed, log } = this.options;
    const snapshot = withEarlierGpus(found, this.snapshot?.gpus ?? []);
    const quietMs = 1000 * Math.max(...policies().map(({ recoverAfterSeconds }) => recoverAfterSeconds));
    const recovered = xidHistory.clearRecovered(snapshot.gpus, this.driverLoad, quietMs);
    if (method !== this.method)
      log("info", `finding NVIDIA GPUs through ${method}`, { driver: snapshot.driverVersion });
    const same = !this.errors.delete("poll") && method === this.method && Bun.deepEquals(snapshot, this.snapshot);
    Object.assign(this, { snapshot, method, outage: undefined });
    if (recovered || !same) changed();
  }

  /** Records an XID and returns true, unless every resource ignores it. */
  private record(event: Xid): boolean {
    const { xidHistory, policies, changed } = this.options;
    if (!policies().some((health) => isFatalXid(event.xid, health))) return false;
    for (const gpu of event.gpu ? [event.gpu] : (this.snapshot?.gpus.map(({ uuid }) => uuid) ?? [])) {
      if (xidHistory.record({ ...event, gpu }, this.driverLoad)) changed();
    }
    return true;
  }

  private readKernelLog(): Outcome {
    const { xidHistory, settings, changed } = this.options;
    try {
      const opening = !this.log;
      this.log ??= new KernelLog(settings.kernelLog);
      const xids = this.log.read();
      const boot = this.bootId;
      const savedSequence = xidHistory.kernelLog?.boot === boot ? xidHistory.kernelLog.sequence : undefined;
      // Without a saved position for this boot, skips the existing log: its errors may have been fixed long ago.
      const after = savedSequence ?? (opening ? this.log.sequence : -1);
      const counted = xids.filter(({ sequence, pciSlot, xid, isAllClear }) => {
        const gpu = this.snapshot?.gpus.find(({ pciAddress }) => pciAddress.startsWith(pciSlot));
        if (sequence <= after || !gpu) return false;
        if (!isAllClear) return this.record({ gpu: gpu.uuid, xid });
        xidHistory.clear(gpu.uuid, xid);
        changed();
        return true;
      });
      if (savedSequence === undefined || counted.length > 0)
        xidHistory.kernelLog = { boot, sequence: this.log.sequence };
    } catch (error) {
      throw cannot(`read XIDs from ${settings.kernelLog}`, error);
    }
    if (this.errors.delete("kernel log")) changed();
    return { againInMs: KERNEL_LOG_POLL_MS };
  }

  private async identifyDriverLoad(): Promise<void> {
    const { settings, directories } = this.options;
    this.bootId = (await readText(join(settings.procDir, "sys/kernel/random/boot_id")))?.trim() ?? "";
    this.driverLoad = `${this.bootId}/${(await stat(join(directories.sys, "module/nvidia")))?.ino ?? ""}`;
  }
}

function withEarlierGpus(found: GpuSnapshot, earlier: readonly Gpu[]): GpuSnapshot {
  const valid = found.gpus.filter(isWellFormed);
  const malformed = found.gpus.filter((gpu) => !valid.includes(gpu));
  const lost = [
    ...found.lost,
    ...malformed.map(({ index }) => ({ index, cause: "the driver's description is malformed" })),
  ];
  const gone = earlier
    .filter(({ uuid }) => !valid.some((gpu) => gpu.uuid === uuid))
    .map((gpu) => {
      const loss: LostGpu | undefined = lost.find(({ index }) => index === gpu.index);
      return { ...gpu, fault: loss?.cause ?? "the driver no longer lists it", needsReset: loss?.needsReset };
    });
  return { ...found, lost, gpus: [...valid, ...gone].sort((one, other) => one.index - other.index) };
}
