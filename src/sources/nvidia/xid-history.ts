import { join } from "node:path";
import * as v from "valibot";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { StoredFile } from "../../runtime/stored-file.ts";
import type { Gpu, MigDevice, Xid } from "./gpu.ts";

/** An application's own errors, which leave the GPU usable. */
const APPLICATION_XIDS = [13, 31, 43, 45, 68, 109];
/** Errors of memory, NVLink, the bus and the firmware, which time does not cure. */
const RESET_XIDS = [48, 62, 64, 74, 79, 95, 119, 120, 140, 143, 154];

const FaultSchema = v.object({
  gpu: v.string(),
  xid: v.number(),
  gpuInstance: v.optional(v.number()),
  computeInstance: v.optional(v.number()),
  at: v.string(),
  driverLoad: v.string(),
  resetAsked: v.boolean(),
});

const StateSchema = v.object({
  faults: v.array(FaultSchema),
  kernelLog: v.optional(v.object({ boot: v.string(), sequence: v.number() })),
});

type Fault = v.InferOutput<typeof FaultSchema>;
type State = v.InferOutput<typeof StateSchema>;
export type Health = NvidiaSettings["health"];

const NO_FAULTS: State = { faults: [] };

export function counts(xid: number, { ignoreXids, fatalXids }: Health): boolean {
  const lists = (xids: readonly string[]): boolean => xids.some((one) => one === "all" || Number(one) === xid);
  return lists(fatalXids) || !(lists(ignoreXids) || APPLICATION_XIDS.includes(xid));
}

/** The XIDs that GPUs have not yet recovered from. They are kept in a file, so that a restart hides none. */
export class XidHistory {
  readonly path: string;
  /** Why the file cannot be read or written. What is in memory holds meanwhile. */
  problem?: string;
  private state = NO_FAULTS;
  /** What the file held when it was last read or written; undefined while it is of no use. */
  private stored?: State;
  private unsaved = false;
  /** By the monotonic clock, so a restart begins the quiet time anew. */
  private readonly lastSeen = new WeakMap<Fault, number>();

  constructor(
    stateDirectory: string,
    private readonly clock: Clock,
    private readonly dryRun = false,
  ) {
    this.path = join(stateDirectory, "nvidia-faults.json");
    this.refresh();
  }

  /** How far the kernel's log has been acted on. */
  get kernelLog(): State["kernelLog"] {
    return this.state.kernelLog;
  }

  set kernelLog(kernelLog: State["kernelLog"]) {
    this.save({ ...this.state, kernelLog });
  }

  /** Takes up an operator's edit or removal of the file. */
  refresh(): void {
    const { content = NO_FAULTS, flaw } = this.open();
    const stored = flaw ? undefined : content;
    if (stored && !Bun.deepEquals(stored, this.stored)) {
      [this.state, this.unsaved, this.problem] = [stored, false, undefined];
    }
    if (flaw?.kind !== "unreadable") this.stored = stored;
    if (this.unsaved) this.save(this.state);
    else this.problem = flaw && `${flaw.message}; earlier XIDs are unknown`;
  }

  /** `driverLoad` differs after each reboot and each reload of the driver. True where the fault is a new one. */
  record({ gpu, xid, gpuInstance, computeInstance }: Xid & { gpu: string }, driverLoad: string): boolean {
    const facts = { gpu, xid, gpuInstance, computeInstance, driverLoad };
    const known = this.state.faults.find((fault) =>
      Bun.deepEquals({ ...fault, at: undefined, resetAsked: undefined }, facts),
    );
    const fault = known ?? { ...facts, at: new Date().toISOString(), resetAsked: false };
    this.lastSeen.set(fault, this.clock.now());
    if (!known) this.save({ ...this.state, faults: [...this.state.faults, fault] });
    return !known;
  }

  /** Applies the recovery rule to a fresh look at the GPUs. True where a fault has gone. */
  review(gpus: readonly Gpu[], driverLoad: string, quietMs: number): boolean {
    const before = this.state.faults;
    const faults = before.flatMap((fault) => {
      const gpu = gpus.find(({ uuid }) => uuid === fault.gpu);
      if (gpu?.needsReset) return fault.resetAsked ? fault : { ...fault, resetAsked: true };
      if (!gpu || gpu.fault !== undefined) return fault;
      if (fault.resetAsked || fault.driverLoad !== driverLoad) return [];
      const since = this.lastSeen.get(fault) ?? this.clock.now();
      this.lastSeen.set(fault, since);
      return RESET_XIDS.includes(fault.xid) || this.clock.now() - since < quietMs ? fault : [];
    });
    if (!Bun.deepEquals(faults, before)) this.save({ ...this.state, faults });
    return faults.length < before.length;
  }

  /** Why a GPU, or one MIG device of it, is unhealthy. */
  reason(gpu: Gpu, mig: MigDevice | undefined, health: Health): string | undefined {
    const hits = ({ gpuInstance, computeInstance }: Fault): boolean =>
      !mig || gpuInstance === undefined || (gpuInstance === mig.gpuInstance && computeInstance === mig.computeInstance);
    const own = this.state.faults.filter((fault) => fault.gpu === gpu.uuid && hits(fault) && counts(fault.xid, health));
    const lasting = own.find(({ xid, resetAsked }) => resetAsked || RESET_XIDS.includes(xid));
    if (lasting) return `XID ${lasting.xid} at ${lasting.at}; the GPU needs a reset`;
    return own[0] && `XID ${own[0].xid} at ${own[0].at}; back after ${health.recoverAfterSeconds} s without another`;
  }

  private save(state: State): void {
    this.state = state;
    if (this.dryRun) return;
    try {
      this.open().overwrite(state);
      [this.stored, this.unsaved, this.problem] = [state, false, undefined];
    } catch (error) {
      this.unsaved = true;
      this.problem = `${messageOf(error)}; a restart would forget XIDs`;
    }
  }

  private open(): StoredFile<typeof StateSchema> {
    return new StoredFile(this.path, StateSchema, { isPublic: true });
  }
}
