import type { DiscoveryRequest, HandlerDevices } from "../../model/discovered.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { FileWatcher, Watch } from "../../runtime/file-watcher.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import type { Discovery, Findings, Handler } from "../../sources/handlers/handler.ts";
import type { ParsedSpec } from "./parsed-spec.ts";
import { Properties, type PropertiesOptions, type Resolved } from "./properties.ts";

/** Each Instance costs a socket and a connection with kubelet. */
const MAX_DEVICES = 1000;

export interface SearchOptions extends PropertiesOptions {
  readonly clock: Clock;
  readonly files: FileWatcher;
  /** What this handler has found so far. */
  readonly previous: () => HandlerDevices | undefined;
  readonly onFindings: (findings: Findings, seconds: number) => void;
  readonly onFailure: (message: string) => void;
}

/** Runs a handler for one Configuration, on a queue of its own: one that hangs or fails delays no other. */
export class Search {
  private readonly queue: WorkQueue<void>;
  private readonly properties: Properties;
  private running?: { readonly request: DiscoveryRequest; readonly discovery: Discovery };
  private readonly watch: Watch;
  private closed = false;

  /** Throws if the handler refuses the request. Where values have to be fetched first, that is a failure instead. */
  constructor(
    readonly handler: Handler,
    readonly request: ParsedSpec["handler"],
    private readonly options: SearchOptions,
  ) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: () => this.scan(),
      onError: (_, error) => this.closed || options.onFailure(messageOf(error)),
    });
    this.properties = new Properties(request, options, () => this.rescan());
    if (request.references.length === 0) this.current();
    this.watch = options.files.watch(() => this.rescan());
    this.rescan();
  }

  rescan(): void {
    this.queue.retryNow();
  }

  /** A scan in progress is not waited for; nothing comes of it. */
  close(): void {
    this.closed = true;
    void this.queue.stop();
    this.watch.close();
    this.properties.close();
    this.halt();
  }

  private async scan(): Promise<Outcome> {
    const { clock, onFindings } = this.options;
    const start = clock.now();
    const current = this.current();
    if (!current) return;
    const findings = await this.watch.track((notice) => current.discovery.scan(notice));
    if (!findings || this.closed) return;
    if (findings.devices.length > MAX_DEVICES) {
      throw new Error(`it finds ${findings.devices.length} devices, and the limit is ${MAX_DEVICES}`);
    }
    onFindings({ ...findings, warnings: [...current.warnings, ...findings.warnings] }, (clock.now() - start) / 1000);
  }

  /** The discovery for the properties as they are now. None goes on with a value that has been withdrawn. */
  private current(): { discovery: Discovery; warnings: readonly string[] } | undefined {
    let resolved: Resolved | undefined;
    try {
      resolved = this.properties.resolve();
    } finally {
      if (!Bun.deepEquals(resolved?.request, this.running?.request)) this.halt();
    }
    if (!resolved) return undefined;
    const { request, warnings } = resolved;
    this.running ??= {
      request,
      discovery: this.handler({ ...request, previous: this.options.previous() }, () => this.rescan()),
    };
    return { discovery: this.running.discovery, warnings };
  }

  private halt(): void {
    this.running?.discovery.close?.();
    this.running = undefined;
  }
}
