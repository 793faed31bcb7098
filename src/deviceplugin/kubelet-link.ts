import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { Host, KubeletConnection } from "./host.ts";

/** Kubelet re-admits pods about 0.9 s after it opens its socket. The cap meets that even without file events. */
const BACKOFF = { firstMs: 1, capMs: 250 };

/** A connection or registration resets its backoff only after lasting this long, so that flapping slows down. */
const STABLE_AFTER_MS = 1000;

export function untilStable(clock: Clock, since: number): Outcome {
  const againInMs = since + STABLE_AFTER_MS - clock.now();
  return againInMs > 0 ? { againInMs } : undefined;
}

export interface PluginContext {
  readonly host: Host;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly random?: () => number;
}

export type KubeletState =
  | { readonly kind: "unknown" }
  | { readonly kind: "absent" }
  | { readonly kind: "connected"; readonly connection: KubeletConnection; readonly since: number };

/** Keeps one connection to kubelet, which every resource shares. */
export class KubeletLink {
  state: KubeletState = { kind: "unknown" };
  private readonly queue: WorkQueue<void>;
  private lost = false;

  constructor(
    private readonly context: PluginContext,
    private readonly onChange: () => void,
  ) {
    const { clock, random } = context;
    this.queue = new WorkQueue({ clock, random, backoff: BACKOFF, handle: () => this.connect(), onError() {} });
  }

  get connection(): KubeletConnection | undefined {
    return this.state.kind === "connected" ? this.state.connection : undefined;
  }

  /** Dials at once, unless connected: an open connection proves that kubelet has not restarted. */
  dial(): void {
    if (!this.connection) this.queue.retryNow();
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    this.connection?.close();
  }

  private async connect(): Promise<Outcome> {
    const { host, clock, log, problems } = this.context;
    if (this.state.kind === "connected") return untilStable(clock, this.state.since);
    if (this.lost) {
      this.lost = false;
      throw new Error("kubelet closed the connection");
    }
    const connection = await host.dialKubelet().catch((error: unknown) => {
      problems.set("kubelet", undefined, [`waiting for kubelet: ${messageOf(error)}`]);
      if (this.state.kind !== "absent") this.setState({ kind: "absent" });
      throw error;
    });
    void connection.closed.then(() => {
      this.lost = true;
      this.setState({ kind: "unknown" });
      this.queue.add();
    });
    this.setState({ kind: "connected", connection, since: clock.now() });
    problems.set("kubelet", undefined, []);
    log("info", "connected to kubelet");
    return { againInMs: STABLE_AFTER_MS };
  }

  private setState(state: KubeletState): void {
    this.state = state;
    this.onChange();
  }
}
