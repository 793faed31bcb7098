import { join } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { GpuUse } from "../../model/gpu-use.ts";
import { readText, stat } from "../../runtime/async-files.ts";
import type { Cancel } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Watch } from "../../runtime/file-watcher.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { SourceContext } from "../source.ts";
import { DriverReader, type DriverSettings, type Reading } from "./driver-reader.ts";
import { type Gpu, type GpuSnapshot, withEarlierGpus, type Xid } from "./gpu.ts";
import { LoggedXids } from "./logged-xids.ts";
import { readLayout } from "./proc.ts";
import { RELEASED, releaseMarkIn } from "./release-mark.ts";
import { type Health, isFatalXid, type XidHistory } from "./xid-history.ts";

const BACKOFF = { firstMs: 100, capMs: 10_000 };
const WORKER_INTERVAL_MS = 5000;
const KERNEL_POLL_MS = 1000;

export interface GpuMonitorOptions extends SourceContext {
  readonly settings: DriverSettings & Pick<NvidiaSettings, "timeoutSeconds" | "kernelLog" | "keepOpen">;
  readonly xidHistory: XidHistory;
  /** The health settings of all open resources. */
  readonly policies: () => readonly Health[];
  readonly changed: () => void;
}

/** While NVML is not open, "kernel" follows what can be read without opening a GPU. */
type Task = "driver" | "kernel";

/** Keeps a snapshot of the GPUs, and records their XIDs. It leaves the driver alone while the GPUs are released. */
export class GpuMonitor {
  /** The last good snapshot, kept while the driver fails. A GPU that has disappeared stays in it, with `fault` set. */
  snapshot?: GpuSnapshot;
  method?: string;
  /** True from a release until the driver has been asked again. */
  isStale = false;

  private isReleased = false;
  private readonly queue: WorkQueue<Task>;
  private readonly reader: DriverReader;
  private readonly loggedXids: LoggedXids;
  private readonly markWatch: Watch;
  private driverError?: string;
  /** Set when the driver hangs, or has failed twice in a row. A single crash of the worker is no outage. */
  private isDown = false;
  private isNvmlOpen = false;
  private attempt?: AbortController;
  private cancelWatchdog?: Cancel;
  /** As it was just before the driver was last asked. */
  private layout?: string;
  private bootId = "";
  /** Identifies this boot and this load of the driver: sysfs gives a module's directory a new inode at each load. */
  private driverLoad = "";
  private closed = false;

  constructor(private readonly options: GpuMonitorOptions) {
    this.reader = new DriverReader(options.settings);
    this.loggedXids = new LoggedXids(options.settings.kernelLog, options.xidHistory);
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: BACKOFF,
      handle: (task) => (task === "driver" ? this.pollDriver() : this.pollKernel()),
      onError: (task, error) => task === "driver" && this.failed(messageOf(error)),
    });
    this.markWatch = options.files.watch(() => void this.followMark());
    void this.followMark().then(() => this.queue.add("driver"));
  }

  /** Why all GPUs are unhealthy. */
  get outage(): string | undefined {
    if (this.isDown) return this.driverError;
    return this.isStale ? RELEASED : undefined;
  }

  get errors(): string[] {
    const watchesXids = this.options
      .policies()
      .some(({ ignoreXids, fatalXids }) => fatalXids.length > 0 || !ignoreXids.includes("all"));
    const logError = watchesXids && !this.isNvmlOpen ? this.loggedXids.error : undefined;
    return [this.isReleased ? RELEASED : this.driverError, logError].filter((error) => error !== undefined);
  }

  async use(): Promise<GpuUse> {
    await this.followMark();
    const warnings = this.errors.filter((error) => error !== RELEASED);
    if (this.isReleased) return { state: this.attempt ? "changing" : "released", warnings };
    if (this.isDown) return { state: "failing", warnings };
    return { state: this.isStale ? "changing" : "in use", warnings };
  }

  /** Retries a failed poll now, without the backoff. Called when /dev/nvidiactl appears. */
  retry(): void {
    if (this.driverError !== undefined) this.queue.retryNow("driver");
  }

  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.markWatch.close();
    this.cancelWatchdog?.();
    this.attempt?.abort();
    this.loggedXids.close();
  }

  private readonly followMark: () => Promise<void> = sharedCall(async () => {
    const mark = releaseMarkIn(this.options.directories);
    await this.markWatch.track((notice) => notice.path(mark));
    const isReleased = await stat(mark).then(Boolean, () => this.isReleased);
    if (isReleased === this.isReleased || this.closed) return;
    [this.isReleased, this.isStale, this.isDown, this.driverError] = [isReleased, true, false, undefined];
    if (isReleased) this.attempt?.abort();
    this.queue.retryNow(isReleased ? "kernel" : "driver");
    this.options.changed();
  });

  private async pollDriver(): Promise<Outcome> {
    const { xidHistory, settings } = this.options;
    if (!xidHistory.isReady) await xidHistory.refresh();
    if (this.closed || this.isReleased) return undefined;
    const intervalMs = (settings.timeoutSeconds * 1000) / 4;
    const keepOpenMs = settings.keepOpen ? Math.min(intervalMs, WORKER_INTERVAL_MS) : undefined;
    this.attempt = new AbortController();
    const { signal } = this.attempt;
    try {
      this.resetWatchdog();
      this.layout = await readLayout(settings.procDir);
      for await (const found of this.reader.read({ signal, keepOpenMs, onProgress: () => this.resetWatchdog() })) {
        await this.identifyDriverLoad();
        signal.throwIfAborted();
        if ("snapshot" in found) this.accept(found);
        else this.record(found);
      }
      this.queue.add("kernel");
      return { againInMs: intervalMs };
    } catch (error) {
      // An abort without an error of its own is a release.
      if (!signal.aborted) throw error;
      if (this.isDown) throw signal.reason;
      return undefined;
    } finally {
      this.cancelWatchdog?.();
      [this.attempt, this.isNvmlOpen] = [undefined, false];
      if (this.isReleased) this.queue.retryNow("kernel");
    }
  }

  private async pollKernel(): Promise<Outcome> {
    if (this.isNvmlOpen || !this.snapshot) return undefined;
    const layout = await readLayout(this.options.settings.procDir);
    if (this.isReleased) await this.identifyDriverLoad();
    const hasXids = this.readKernelLog(this.snapshot.gpus);
    if (hasXids || layout !== this.layout) this.queue.add("driver");
    return { againInMs: KERNEL_POLL_MS };
  }

  private resetWatchdog(): void {
    const { clock, settings, changed } = this.options;
    this.cancelWatchdog?.();
    this.cancelWatchdog = clock.after(settings.timeoutSeconds * 1000, () => {
      // Reports the outage before the process exits, since one that is stuck in the driver may never do so.
      [this.isDown, this.driverError] = [true, `the driver has not answered for ${settings.timeoutSeconds} s`];
      this.attempt?.abort(new Error(this.driverError));
      changed();
    });
  }

  private failed(message: string): void {
    if (this.closed || this.isReleased) return;
    this.isDown = this.isStale || this.driverError !== undefined;
    [this.driverError, this.isStale] = [message, false];
    this.options.changed();
  }

  private accept(reading: Reading): void {
    const { xidHistory, policies, settings, changed, log } = this.options;
    const snapshot = withEarlierGpus(reading.snapshot, this.snapshot?.gpus ?? []);
    this.isNvmlOpen = settings.keepOpen && reading.method === "NVML";
    // Also with NVML open, since its events miss the XIDs from while it was not.
    this.readKernelLog(snapshot.gpus);
    const quietMs = 1000 * Math.max(...policies().map(({ recoverAfterSeconds }) => recoverAfterSeconds));
    const recovered = xidHistory.clearRecovered(snapshot.gpus, this.driverLoad, quietMs);
    const why = this.reader.hasFfi === false ? ", since FFI is denied" : "";
    const method = this.isNvmlOpen ? "NVML" : `${reading.method} and the kernel log${why}`;
    if (method !== this.method)
      log("info", `finding NVIDIA GPUs through ${method}`, { driver: snapshot.driverVersion });
    const wasWorking = this.driverError === undefined && !this.isStale;
    const isSame = wasWorking && method === this.method && Bun.deepEquals(snapshot, this.snapshot);
    if (!isSame) [this.snapshot, this.method] = [snapshot, method];
    [this.driverError, this.isDown, this.isStale] = [undefined, false, false];
    if (recovered || !isSame) changed();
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

  /** Returns whether any XID counted. */
  private readKernelLog(gpus: readonly Gpu[]): boolean {
    if (this.closed) return false;
    const { error } = this.loggedXids;
    const counted = this.loggedXids.read(this.bootId, gpus, (xid) => this.record(xid));
    if (counted || error !== this.loggedXids.error) this.options.changed();
    return counted;
  }

  private async identifyDriverLoad(): Promise<void> {
    const { settings, directories } = this.options;
    this.bootId = (await readText(join(settings.procDir, "sys/kernel/random/boot_id")))?.trim() ?? "";
    this.driverLoad = `${this.bootId}/${(await stat(join(directories.sys, "module/nvidia")))?.ino ?? ""}`;
  }
}
