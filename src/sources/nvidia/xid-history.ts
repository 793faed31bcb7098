import { join } from "node:path";
import * as v from "valibot";
import type { NvidiaSettings } from "../../config/nvidia-schema.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import { isUnread, StoredFile } from "../../runtime/stored-file.ts";
import { type Gpu, type MigDevice, RECOVERY_ACTION_XID, type Xid } from "./gpu.ts";

/** XIDs that an application causes, which leave the GPU usable. */
const APPLICATION_XIDS = [13, 31, 43, 45, 68, 109];
/** Memory, NVLink, bus and firmware errors. They never expire: the GPU needs a reset. */
const RESET_XIDS = [48, 62, 64, 74, 79, 95, 119, 120, 140, 143, 154];

const EntrySchema = v.object({
  gpu: v.string(),
  xid: v.number(),
  gpuInstance: v.optional(v.number()),
  computeInstance: v.optional(v.number()),
  at: v.string(),
  /** Identifies this load of the driver. A reload or a reboot clears the error. */
  driverLoad: v.string(),
  /** Whether the driver has asked for a reset of the GPU. */
  resetAsked: v.boolean(),
});

const StateSchema = v.object({
  faults: v.array(EntrySchema),
  kernelLog: v.optional(v.object({ boot: v.string(), sequence: v.number() })),
});

type Entry = v.InferOutput<typeof EntrySchema>;
type State = v.InferOutput<typeof StateSchema>;
export type Health = NvidiaSettings["health"];

const EMPTY: State = { faults: [] };

export function isFatalXid(xid: number, { ignoreXids, fatalXids }: Health): boolean {
  const lists = (xids: readonly string[]): boolean => xids.some((one) => one === "all" || Number(one) === xid);
  return lists(fatalXids) || !(lists(ignoreXids) || APPLICATION_XIDS.includes(xid));
}

/** The XIDs that GPUs have not yet recovered from. They are stored in a file, so that they survive an agent restart. */
export class XidHistory {
  readonly path: string;
  /** Why the file cannot be read or written. The state in memory applies meanwhile. */
  problem?: string;
  /** Whether the first `refresh` has ended. Before that, no GPU is known to be healthy. */
  isReady = false;
  private readonly file: StoredFile<typeof StateSchema>;
  private state = EMPTY;
  /** The file's content when last read or written. */
  private stored = EMPTY;
  private unsaved = false;
  /** When each XID last occurred, by the monotonic clock. After an agent restart, the recovery period starts over. */
  private readonly lastSeen = new WeakMap<Entry, number>();

  constructor(
    stateDirectory: string,
    private readonly clock: Clock,
    private readonly dryRun = false,
    private readonly onChange: () => void = () => {},
  ) {
    this.path = join(stateDirectory, "nvidia-faults.json");
    this.file = new StoredFile(this.path, StateSchema, { isPublic: true });
  }

  /** The position up to which the kernel log has been processed. */
  get kernelLog(): State["kernelLog"] {
    return this.state.kernelLog;
  }

  set kernelLog(kernelLog: State["kernelLog"]) {
    this.save({ ...this.state, kernelLog });
  }

  /**
   * Rereads the file, which an operator may have edited or removed, and writes what is unsaved. It calls `onChange` if
   * a scan would now give another result, and never rejects.
   */
  readonly refresh: () => Promise<void> = sharedCall(async () => {
    const { content = EMPTY, readError } = await this.file.read();
    const [wasReady, faults, problem] = [this.isReady, this.state.faults, this.problem];
    if (!readError) this.merge(content);
    this.isReady = true;
    if (!wasReady || !Bun.deepEquals(faults, this.state.faults)) this.onChange();
    if (this.unsaved && !isUnread(readError)) await this.write();
    else this.problem = readError && `${readError.message}; earlier XIDs are unknown`;
    if (problem !== this.problem) this.onChange();
  });

  /** Returns true if the XID is new. `driverLoad` changes at each reboot and each reload of the driver. */
  record({ gpu, xid, gpuInstance, computeInstance }: Xid & { gpu: string }, driverLoad: string): boolean {
    const fields = { gpu, xid, gpuInstance, computeInstance, driverLoad };
    const known = this.state.faults.find((entry) =>
      Bun.deepEquals({ ...entry, at: undefined, resetAsked: undefined }, fields),
    );
    const entry = known ?? { ...fields, at: new Date().toISOString(), resetAsked: false };
    this.lastSeen.set(entry, this.clock.now());
    if (!known) this.save({ ...this.state, faults: [...this.state.faults, entry] });
    return !known;
  }

  clear(gpu: string, xid: number): void {
    this.save({ ...this.state, faults: this.state.faults.filter((entry) => entry.gpu !== gpu || entry.xid !== xid) });
  }

  /**
   * Drops the XIDs of GPUs that have recovered: the driver was reloaded, it no longer asks for a reset, or an XID that
   * needs no reset has not recurred for `quietMs`. Returns true if any was dropped.
   */
  clearRecovered(gpus: readonly Gpu[], driverLoad: string, quietMs: number): boolean {
    const before = this.state.faults;
    const faults = before.flatMap((entry) => {
      const gpu = gpus.find(({ uuid }) => uuid === entry.gpu);
      if (gpu?.needsReset) return entry.resetAsked ? entry : { ...entry, resetAsked: true };
      if (!gpu || gpu.fault !== undefined) return entry;
      if (entry.resetAsked || entry.driverLoad !== driverLoad) return [];
      // NVML's event does not say what the new action is, but the GPU does.
      if (entry.xid === RECOVERY_ACTION_XID && gpu.needsNoAction) return [];
      const since = this.lastSeen.get(entry) ?? this.clock.now();
      this.lastSeen.set(entry, since);
      return RESET_XIDS.includes(entry.xid) || this.clock.now() - since < quietMs ? entry : [];
    });
    if (!Bun.deepEquals(faults, before)) this.save({ ...this.state, faults });
    return faults.length < before.length;
  }

  /** Why a GPU, or one MIG device of it, is unhealthy. */
  reason(gpu: Gpu, mig: MigDevice | undefined, health: Health): string | undefined {
    const affects = ({ gpuInstance, computeInstance }: Entry): boolean =>
      !mig || gpuInstance === undefined || (gpuInstance === mig.gpuInstance && computeInstance === mig.computeInstance);
    const own = this.state.faults.filter(
      (entry) => entry.gpu === gpu.uuid && affects(entry) && isFatalXid(entry.xid, health),
    );
    const needingReset = own.find(({ xid, resetAsked }) => resetAsked || RESET_XIDS.includes(xid));
    if (needingReset) return `XID ${needingReset.xid} at ${needingReset.at}; the GPU needs a reset`;
    return own[0] && `XID ${own[0].xid} at ${own[0].at}; back after ${health.recoverAfterSeconds} s without another`;
  }

  /** Takes in a file that has changed, and keeps the XIDs that were recorded since it was last read. */
  private merge(stored: State): void {
    if (Bun.deepEquals(stored, this.stored)) return;
    const known = [...this.stored.faults, ...stored.faults];
    const added = this.state.faults.filter((entry) => !known.some((other) => Bun.deepEquals(entry, other)));
    [this.state, this.stored] = [{ ...stored, faults: [...stored.faults, ...added] }, stored];
    this.unsaved = added.length > 0 && !this.dryRun;
  }

  private save(state: State): void {
    this.state = state;
    if (this.dryRun) return;
    this.unsaved = true;
    void this.refresh();
  }

  private async write(): Promise<void> {
    const { state } = this;
    try {
      await this.file.overwrite(state);
      [this.stored, this.unsaved, this.problem] = [state, state !== this.state, undefined];
    } catch (error) {
      this.problem = `${messageOf(error)}; a restart would forget XIDs`;
    }
  }
}
