import { join } from "node:path";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { GpuSnapshot, Xid } from "./gpu.ts";
import { readProcGpus } from "./proc.ts";
import { findTool, runTool, workerMessages } from "./programs.ts";
import { SmiReader } from "./smi.ts";

export type DriverSettings = Pick<NvidiaSettings, "discovery" | "driverRoot" | "procDir">;

export interface Reading {
  readonly snapshot: GpuSnapshot;
  readonly method: "NVML" | "nvidia-smi" | "/proc/driver/nvidia";
}

export interface ReadOptions {
  readonly signal: AbortSignal;
  /** With this, NVML stays open, and gives a reading this often and each XID as it occurs. */
  readonly keepOpenMs?: number;
  /** Called at each sign that the driver is not hung. */
  readonly onProgress?: () => void;
}

/** Asks the driver for its GPUs through NVML, nvidia-smi or /proc, whichever the host allows first. */
export class DriverReader {
  /** Unknown until a worker has been tried. */
  hasFfi?: boolean;
  private readonly smi = new SmiReader();

  constructor(private readonly settings: DriverSettings) {}

  /** Yields one reading and lets go of the GPUs, unless NVML is kept open. */
  async *read(options: ReadOptions): AsyncGenerator<Reading | Xid> {
    const { discovery } = this.settings;
    if (discovery === "nvml" || (discovery === "auto" && this.hasFfi !== false)) {
      yield* this.readWorker(options);
      if (this.hasFfi) return;
      if (discovery === "nvml") throw new Error("NVML needs FFI, which this host denies");
    }
    yield await this.readWithoutFfi(options);
  }

  private async *readWorker({ signal, keepOpenMs, onProgress }: ReadOptions): AsyncGenerator<Reading | Xid> {
    try {
      for await (const message of workerMessages(keepOpenMs ?? 1000, { ...this.settings, signal })) {
        signal.throwIfAborted();
        onProgress?.();
        if ("hasFfi" in message) this.hasFfi = message.hasFfi;
        else if ("error" in message) throw new Error(message.error);
        else yield "xid" in message ? message.xid : { snapshot: message.survey, method: "NVML" };
        if ("survey" in message && keepOpenMs === undefined) return;
      }
    } catch (error) {
      // A host may deny FFI by killing the worker before it reports `hasFfi`.
      if (this.hasFfi || signal.aborted) throw error;
      this.hasFfi = false;
    }
  }

  private async readWithoutFfi({ signal, onProgress }: ReadOptions): Promise<Reading> {
    const { discovery, driverRoot, procDir } = this.settings;
    const tool = discovery === "proc" ? undefined : await findTool("nvidia-smi", join(driverRoot, "usr/bin"));
    if (!tool && discovery === "nvidia-smi") throw new Error("nvidia-smi is not installed");
    if (!tool) return { snapshot: await readProcGpus(procDir), method: "/proc/driver/nvidia" };
    const snapshot = await this.smi.read((...args) => {
      signal.throwIfAborted();
      onProgress?.();
      return runTool(tool, args, { driverRoot, signal });
    });
    return { snapshot, method: "nvidia-smi" };
  }
}
