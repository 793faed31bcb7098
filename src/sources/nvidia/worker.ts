import { messageOf } from "../../runtime/errors.ts";
import type { GpuSnapshot, LostGpu, Xid } from "./gpu.ts";
import { CODES, canUseFfi, type Handle, ignoringStatuses, Nvml, NvmlError, needsReset } from "./nvml.ts";
import { type OpenGpu, openGpu, readCudaVersion, readLinks } from "./nvml-queries.ts";

const XID_EVENT = 8n;
const MIG_CHANGE_EVENT = 0x100n;
const WHOLE_GPU = 0xffffffff;

/** One line of JSON each, `hasFfi` first. `survey` is sent at every poll, even unchanged, as a heartbeat. */
export type WorkerMessage =
  { readonly survey: GpuSnapshot } | { readonly xid: Xid } | { readonly error: string } | { readonly hasFfi: boolean };

/** `devplugd nvml-worker LIBRARY INTERVAL_MS` makes all NVML calls. It exits when a write to the agent fails. */
export async function runWorker([library, interval]: readonly string[]): Promise<void> {
  const intervalMs = Number(interval);
  if (!library || !(intervalMs > 0)) return send({ error: "nvml-worker is for the agent's own use" });
  const hasFfi = canUseFfi();
  await send({ hasFfi });
  if (!hasFfi) return;
  try {
    const session = new Session(new Nvml(library));
    for (;;) {
      await send({ survey: session.snapshot() });
      // The wait below blocks the runtime's own timer for this.
      Bun.gc(true);
      for (const xid of session.xids(intervalMs)) await send({ xid });
    }
  } catch (error) {
    await send({ error: messageOf(error) });
  }
}

async function send(message: WorkerMessage): Promise<void> {
  try {
    // Starts with a newline, in case the library printed an unfinished line.
    await Bun.write(Bun.stdout, `\n${JSON.stringify(message)}\n`);
  } catch {
    process.exit(0);
  }
}

class Session {
  private readonly events: Handle;
  private readonly registered = new Set<Handle>();
  /** Entries are never removed, since a GPU's last XID may arrive after it is lost. */
  private readonly uuids = new Map<Handle, string>();
  private topology = { uuids: "", links: {} as GpuSnapshot["links"] };
  private waitFailure?: string;

  constructor(private readonly nvml: Nvml) {
    this.events = nvml.handle("EventSetCreate");
  }

  snapshot(): GpuSnapshot {
    const open: OpenGpu[] = [];
    const lost: LostGpu[] = [];
    for (let index = 0, amount = this.nvml.number("DeviceGetCount_v2"); index < amount; index++) {
      try {
        open.push(openGpu(this.nvml, index));
      } catch (error) {
        lost.push({ index, cause: messageOf(error), needsReset: needsReset(error) });
      }
    }
    const uuids = open.map(({ uuid }) => uuid).join();
    if (uuids !== this.topology.uuids) this.topology = { uuids, links: readLinks(this.nvml, open) };
    // A GPU that comes back has to be registered for events again.
    for (const handle of this.registered)
      if (!open.some((one) => one.handle === handle)) this.registered.delete(handle);
    return {
      driverVersion: this.nvml.text("SystemGetDriverVersion"),
      cudaVersion: readCudaVersion(this.nvml),
      gpus: open.map((one) => ({ ...one.gpu, fault: this.watch(one) })),
      lost,
      links: this.topology.links,
      warnings: [
        ...open.flatMap(({ warnings }) => warnings),
        ...(this.waitFailure ? [`XIDs may be missed: ${this.waitFailure}`] : []),
      ],
    };
  }

  /** Yields the XIDs that arrive until the next poll is due, or the MIG layout changes. */
  *xids(intervalMs: number): Generator<Xid> {
    const event = Buffer.alloc(32);
    let due = performance.now() + intervalMs;
    this.waitFailure = undefined;
    for (let leftMs = intervalMs; leftMs > 0; leftMs = due - performance.now()) {
      try {
        this.nvml.call("EventSetWait_v2", this.events, event, Math.ceil(leftMs));
      } catch (error) {
        if (error instanceof NvmlError && error.status === CODES.timeout) return;
        // The next poll finds the failing GPU. Sleeps so that a wait that fails at once cannot spin.
        this.waitFailure = messageOf(error);
        return Bun.sleepSync(Math.min(leftMs, 1000));
      }
      if (event.readBigUInt64LE(8) === MIG_CHANGE_EVENT) return;
      if (event.readBigUInt64LE(8) !== XID_EVENT) continue;
      const [gpuInstance, computeInstance] = [event.readUInt32LE(24), event.readUInt32LE(28)];
      yield {
        gpu: this.uuids.get(event.readBigUInt64LE(0)),
        xid: Number(event.readBigUInt64LE(16)),
        ...(gpuInstance !== WHOLE_GPU && computeInstance !== WHOLE_GPU && { gpuInstance, computeInstance }),
      };
      // Polls again within a second, since an XID often means that the GPU's state has changed.
      due = Math.min(due, performance.now() + 1000);
    }
  }

  /** Registers a GPU for XID events, or returns why that failed. */
  private watch({ handle, uuid }: OpenGpu): string | undefined {
    this.uuids.set(handle, uuid);
    if (this.registered.has(handle)) return undefined;
    try {
      ignoringStatuses([CODES.notSupported], () => {
        const supported = this.nvml.struct(8, "DeviceGetSupportedEventTypes", handle).readBigUInt64LE();
        const events = supported & (XID_EVENT | MIG_CHANGE_EVENT);
        if (events) this.nvml.call("DeviceRegisterEvents", handle, events, this.events);
      });
      this.registered.add(handle);
      return undefined;
    } catch (error) {
      return `its errors cannot be watched: ${messageOf(error)}`;
    }
  }
}
