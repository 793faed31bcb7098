import { join } from "node:path";
import { ensureAnswers } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { errorCode, messageOf } from "../../runtime/errors.ts";
import { dial } from "../../runtime/unix-socket.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { findTool, outputOf } from "./programs.ts";

const POLL_MS = 2000;
/** The daemon logs each query, so one that has answered and still listens is asked only this often. */
const QUERY_INTERVAL_MS = 60_000;
const QUERY_LIMIT_SECONDS = 5;

export interface MpsDaemonOptions {
  /** The resource's directory under the MPS root. */
  readonly directory: string;
  readonly driverRoot: string;
  readonly clock: Clock;
  readonly changed: () => void;
}

/** Tells a live MPS control daemon from a dead one. A killed daemon leaves all its files behind. */
export class MpsDaemon {
  /** Undefined until the first check has ended. */
  state?: { readonly error?: string };
  private readonly queue: WorkQueue<void>;
  private readonly closing = new AbortController();
  private answeredAt = -Infinity;

  constructor(private readonly options: MpsDaemonOptions) {
    this.queue = new WorkQueue({ clock: options.clock, handle: () => this.poll(), onError() {} });
    this.queue.add();
  }

  close(): void {
    void this.queue.stop();
    this.closing.abort();
  }

  private async poll(): Promise<Outcome> {
    const error = await this.check().then(() => undefined, messageOf);
    if (error !== undefined) this.answeredAt = -Infinity;
    if (!this.closing.signal.aborted && (!this.state || error !== this.state.error)) {
      this.state = { error };
      this.options.changed();
    }
    return { againInMs: POLL_MS };
  }

  private async check(): Promise<void> {
    const { directory, driverRoot, clock } = this.options;
    const socket = join(directory, "pipe/control");
    const listens = await isListening(socket);
    if (listens && clock.now() - this.answeredAt < QUERY_INTERVAL_MS) return;
    const tool = await findTool("nvidia-cuda-mps-control", join(driverRoot, "usr/bin"));
    if (!tool && !listens) throw new Error(`nothing listens on ${socket}`);
    if (tool) {
      await outputOf(tool, [], {
        ...this.options,
        env: { CUDA_MPS_PIPE_DIRECTORY: join(directory, "pipe"), CUDA_MPS_LOG_DIRECTORY: join(directory, "log") },
        input: "get_default_active_thread_percentage",
        limitSeconds: QUERY_LIMIT_SECONDS,
        signal: this.closing.signal,
      });
    }
    this.answeredAt = clock.now();
  }
}

/** The socket is of the type SOCK_SEQPACKET. The kernel refuses a stream with EPROTOTYPE only while someone has it open. */
async function isListening(socket: string): Promise<boolean> {
  await ensureAnswers(socket);
  try {
    (await dial(socket)).destroy();
    return true;
  } catch (error) {
    return errorCode(error) === "EPROTOTYPE";
  }
}
