import type { ResourceSpec } from "../config/config.ts";
import type { Resource } from "../model/resource.ts";
import type { Clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { ResourceScanner, type ResourceScannerContext } from "./resource-scanner.ts";

const HOLDER_POLL_MS = 5000;

export interface InventoryOptions extends ResourceScannerContext {
  readonly clock: Clock;
}

export interface Listing {
  readonly spec: ResourceSpec;
  /** Absent until it has been scanned and accepted. */
  readonly resource?: Resource;
  readonly method?: string;
}

/** Keeps each configured resource's devices up to date, whether or not kubelet is there. */
export class Inventory {
  private readonly stocks = new Map<string, ResourceScanner>();
  private readonly scans: WorkQueue<string>;
  private readonly holderChecks: WorkQueue<void>;
  private configured: readonly ResourceSpec[] = [];

  constructor(private readonly options: InventoryOptions) {
    const { clock, problems, log } = options;
    this.scans = new WorkQueue({
      clock,
      handle: (name) => this.scan(name),
      onError: (name, error) => problems.set("scan", name, this.stocks.has(name) ? [messageOf(error)] : []),
    });
    this.holderChecks = new WorkQueue({
      clock,
      handle: () => this.releaseVanished(),
      onError: (_, error) => log("debug", messageOf(error)),
    });
  }

  /** Touches only the resources whose spec differs. */
  configure(specs: readonly ResourceSpec[]): void {
    this.configured = specs;
    const wanted = new Map(specs.map((spec) => [spec.name, spec]));
    for (const spec of specs.flatMap(({ name }) => this.stocks.get(name)?.derived ?? [])) {
      if (!wanted.has(spec.name)) wanted.set(spec.name, spec);
    }
    for (const [name, stock] of this.stocks) {
      if (wanted.has(name)) continue;
      this.stocks.delete(name);
      stock.discard();
    }
    for (const spec of wanted.values()) {
      const stock = this.stocks.get(spec.name);
      if (stock && Bun.deepEquals(stock.spec, spec)) continue;
      if (stock) stock.edit(spec);
      else this.stocks.set(spec.name, new ResourceScanner(spec, this.options, () => this.scans.retryNow(spec.name)));
      this.scans.retryNow(spec.name);
    }
  }

  list(): Listing[] {
    return [...this.stocks.values()].map(({ spec, listed, method }) => ({ spec, method, ...listed }));
  }

  /** A scan in progress is not waited for: a driver may be holding it, and it changes nothing once it ends. */
  stop(): void {
    for (const queue of [this.scans, this.holderChecks]) void queue.stop();
    for (const stock of this.stocks.values()) stock.close();
  }

  private async scan(name: string): Promise<Outcome> {
    const stock = this.stocks.get(name);
    const derived = stock?.derived;
    await stock?.refresh();
    if (!Bun.deepEquals(derived, stock?.derived)) this.configure(this.configured);
    if (stock?.vanished.ids.length) this.holderChecks.add();
    return undefined;
  }

  private async releaseVanished(): Promise<Outcome> {
    const waiting = [...this.stocks.values()]
      .filter(({ spec, vanished }) => spec.vanished === "unhealthy-while-held" && vanished.ids.length > 0)
      .map((stock) => ({ stock, ids: stock.vanished.ids }));
    if (waiting.length === 0) return undefined;
    const heldIn = await this.options.held.now();
    for (const { stock, ids } of waiting) stock.release(ids, heldIn(stock.spec.name));
    return { againInMs: HOLDER_POLL_MS };
  }
}
