import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { FileWatcher, Watch } from "../../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { Discovery, Findings, Handler } from "../handlers/handler.ts";
import type { Recipe } from "./recipe.ts";

/** Each Instance costs a socket and a connection with kubelet. */
const MAX_DEVICES = 1000;

export interface SearchOptions {
  readonly clock: Clock;
  readonly files: FileWatcher;
  readonly onFindings: (findings: Findings, seconds: number) => void;
  readonly onFailure: (message: string) => void;
}

/** Runs a handler for one Configuration, on a queue of its own: one that hangs or fails delays no other. */
export class Search {
  private readonly queue: WorkQueue<"scan">;
  private readonly discovery: Discovery;
  private readonly watch: Watch;
  private closed = false;

  /** Throws if the handler refuses the request. */
  constructor(
    readonly handler: Handler,
    readonly request: Recipe["handler"],
    private readonly options: SearchOptions,
  ) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: () => this.scan(),
      onError: (_, error) => this.closed || options.onFailure(messageOf(error)),
    });
    const changed = (): void => this.queue.retryNow("scan");
    const properties = new Map(Object.entries(request.properties).map(([name, text]) => [name, Buffer.from(text)]));
    this.discovery = handler({ details: request.details, properties }, changed);
    this.watch = options.files.watch(changed);
    changed();
  }

  /** A scan in progress is not waited for; nothing comes of it. */
  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.watch.close();
    this.discovery.close?.();
  }

  private async scan(): Promise<Outcome> {
    const { clock, onFindings } = this.options;
    const start = clock.now();
    const findings = await this.watch.track((notice) => this.discovery.scan(notice));
    if (!findings || this.closed) return;
    if (findings.devices.length > MAX_DEVICES) {
      throw new Error(`it finds ${findings.devices.length} devices, and the limit is ${MAX_DEVICES}`);
    }
    onFindings(findings, (clock.now() - start) / 1000);
  }
}
