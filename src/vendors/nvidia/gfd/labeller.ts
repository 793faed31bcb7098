import { resolve } from "node:path";
import type { Directories } from "../../../config/config.ts";
import type { Labels } from "../../../kube/objects.ts";
import { readText, stat } from "../../../runtime/async-files.ts";
import { type Clock, within } from "../../../runtime/clock.ts";
import { cannot, messageOf } from "../../../runtime/errors.ts";
import { removeFile, writeAtomically } from "../../../runtime/ordered-files.ts";
import type { Problems } from "../../../runtime/problems.ts";
import { DriverReader } from "../../../sources/nvidia/driver-reader.ts";
import { type GpuSnapshot, withEarlierGpus } from "../../../sources/nvidia/gpu.ts";
import { readMachineFacts } from "../../../sources/nvidia/machine-facts.ts";
import { nodeLabels, TIMESTAMP_LABEL } from "../../../sources/nvidia/node-labels.ts";
import { RELEASED, releaseMarkIn } from "../../../sources/nvidia/release-mark.ts";
import type { NodeFeatureWriter } from "./node-feature.ts";
import type { GfdConfig } from "./settings.ts";

const DRIVER_LIMIT_SECONDS = 60;

export interface LabellerContext {
  readonly directories: Directories;
  readonly clock: Clock;
  readonly problems: Problems;
}

/** Makes the passes of GPU Feature Discovery for one config. Each opens the GPUs, and lets go of them again. */
export class Labeller {
  private readonly timestamp = String(Math.floor(Date.now() / 1000));
  private readonly reader: DriverReader;
  private readonly closing = new AbortController();
  private nodeFeature?: NodeFeatureWriter;
  private driverFailures = 0;

  constructor(
    readonly config: GfdConfig,
    private readonly context: LabellerContext,
  ) {
    this.reader = new DriverReader({ discovery: "auto", driverRoot: config.driverRoot, procDir: "/proc" });
  }

  /** Throws if no labels are written. */
  async pass({ isFirst }: { readonly isFirst: boolean }): Promise<void> {
    const { directories, problems } = this.context;
    if (await stat(releaseMarkIn(directories))) throw new Error(RELEASED);
    let snapshot: GpuSnapshot | undefined;
    let failure: Error | undefined;
    try {
      snapshot = await this.readDriver();
      this.driverFailures = 0;
    } catch (error) {
      failure = cannot("ask NVIDIA's driver", error);
      // A single failure of a driver that has worked removes no label.
      if (this.closing.signal.aborted || (isFirst ? this.config.failOnInitError : ++this.driverFailures === 1))
        throw failure;
    }
    const addresses = snapshot?.gpus.map(({ pciAddress }) => pciAddress) ?? [];
    const machine = await readMachineFacts(directories.sys, addresses, this.config.machineTypeFile);
    const { labels, warnings } = nodeLabels(snapshot, machine, this.config.labels);
    const lost = snapshot?.lost.map(({ index, cause }) => `GPU ${index} is not counted: ${cause}`) ?? [];
    problems.set("labels", undefined, [
      ...warnings,
      ...lost,
      ...(snapshot?.warnings ?? []),
      ...(failure ? [messageOf(failure)] : []),
    ]);
    await this.write({ ...labels, ...(this.config.hasTimestamp && { [TIMESTAMP_LABEL]: this.timestamp }) });
  }

  /** Ends a pass that waits for the driver. */
  close(): void {
    this.closing.abort();
  }

  /** Labels that nobody keeps up to date are taken back, unless they were meant to be written only once. */
  async removeFile(): Promise<void> {
    const { output, oneshot, intervalMs } = this.config;
    if ("file" in output && output.file && !oneshot && intervalMs < Infinity) await removeFile(resolve(output.file));
  }

  private async readDriver(): Promise<GpuSnapshot | undefined> {
    const timeUp = new AbortController();
    const read = async (): Promise<GpuSnapshot | undefined> => {
      for await (const found of this.reader.read({ signal: AbortSignal.any([timeUp.signal, this.closing.signal]) })) {
        if ("snapshot" in found) return withEarlierGpus(found.snapshot, []);
      }
      return undefined;
    };
    return within(this.context.clock, DRIVER_LIMIT_SECONDS * 1000, read(), () => {
      timeUp.abort();
      throw new Error(`it has not answered for ${DRIVER_LIMIT_SECONDS} s`);
    });
  }

  private async write(labels: Labels): Promise<void> {
    const { output } = this.config;
    if (!("file" in output)) {
      this.nodeFeature ??= new (await import("./node-feature.ts")).NodeFeatureWriter(output, this.context.clock);
      return this.nodeFeature.write(labels);
    }
    const text = Object.entries(labels)
      .map(([key, value]) => `${key}=${value}\n`)
      .sort()
      .join("");
    if (!output.file) return void (await Bun.write(Bun.stdout, text));
    const path = resolve(output.file);
    try {
      if ((await readText(path)) !== text) await writeAtomically(path, text, 0o644);
    } catch (error) {
      throw cannot(`write ${path}`, error);
    }
  }
}
