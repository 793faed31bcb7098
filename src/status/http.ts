import type { Server } from "bun";
import { parseListenAddress } from "../model/listen-address.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Lazy } from "../runtime/lazy.ts";
import type { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import type { Metrics } from "./metrics.ts";
import type { AgentReport } from "./report.ts";
import { serveHttp } from "./serve-http.ts";

export interface HttpOptions {
  readonly clock: Clock;
  readonly problems: Problems;
  readonly metrics: Lazy<Metrics>;
  readonly report: () => Promise<AgentReport>;
  /** The resources that should be registered with kubelet and are not. */
  readonly unready: () => string[];
}

/** Serves /metrics, /healthz and /readyz. A port in use is reported and retried, and affects no resource. */
export class HttpServer {
  private wanted?: string;
  private serving?: { readonly address: string; readonly server: Server<undefined> };
  private readonly queue: WorkQueue<void>;

  constructor(private readonly options: HttpOptions) {
    this.queue = new WorkQueue({
      clock: options.clock,
      backoff: { firstMs: 100, capMs: 10_000 },
      handle: () => this.converge(),
      onError: (_, error) => options.problems.set("http", undefined, [messageOf(error)]),
    });
  }

  listenOn(address: string | undefined): void {
    this.wanted = address;
    this.queue.retryNow();
  }

  async stop(): Promise<void> {
    await this.queue.stop();
    await this.serving?.server.stop(true);
  }

  private async converge(): Promise<Outcome> {
    const address = this.wanted;
    if (this.serving && this.serving.address !== address) {
      await this.serving.server.stop(true);
      this.serving = undefined;
    }
    if (address) this.serving ??= { address, server: this.serve(address, this.options.metrics.get()) };
    this.options.problems.set("http", undefined, []);
    return undefined;
  }

  private serve(address: string, metrics: Metrics): Server<undefined> {
    const { report, unready } = this.options;
    return serveHttp(parseListenAddress(address), {
      "/metrics": async () =>
        new Response(await metrics.render(await report()), { headers: { "content-type": metrics.contentType } }),
      // Generic-device-plugin's route, for existing liveness probes.
      "/health": () => new Response(),
      "/readyz": () => {
        const waiting = unready();
        return waiting.length > 0
          ? new Response(`not registered: ${waiting.join(", ")}\n`, { status: 503 })
          : new Response("ok\n");
      },
    });
  }
}
