import type { DiscoveredDevice } from "../../model/discovered.ts";
import type { Cancel, Clock } from "../../runtime/clock.ts";
import type { Discovery, Findings } from "./handler.ts";

const DEFAULT_INTERVAL_SECONDS = 10;
/** Datagrams get lost and devices get busy, and removing an Instance ends its brokers. */
const MISSES_TO_REMOVE = 3;

export type Properties = DiscoveredDevice["properties"];

interface RoundResult {
  /** Each device that answered, by ID. One that a filter refuses has no properties. */
  readonly answered: ReadonlyMap<string, Properties | undefined>;
  readonly warnings: readonly string[];
}

/** One search of the network. `offered` has the devices that are on offer as it begins, by ID. */
export type Round = (offered: ReadonlyMap<string, Properties>, signal: AbortSignal) => Promise<RoundResult>;

export interface PeriodicDiscoveryOptions {
  readonly clock: Clock;
  readonly load: () => Promise<Round>;
  readonly intervalSeconds: () => number | undefined;
  /** What was on offer before a restart or an edit. These get the same patience as any other. */
  readonly known: readonly DiscoveredDevice[];
  readonly changed: () => void;
}

/** Searches at a pace of its own, however often it is scanned, and is slow to believe that a device has gone. */
export class PeriodicDiscovery implements Discovery {
  private readonly offered: Map<string, Properties>;
  private readonly misses = new Map<string, number>();
  private readonly closing = new AbortController();
  private round?: Round;
  private latest?: Promise<Findings>;
  private cancelPause?: Cancel;

  constructor(private readonly options: PeriodicDiscoveryOptions) {
    this.offered = new Map(options.known.map(({ id, properties }) => [id, properties]));
  }

  scan(): Promise<Findings> {
    this.latest ??= this.search().finally(() => this.pause());
    return this.latest;
  }

  close(): void {
    this.closing.abort();
    this.cancelPause?.();
  }

  private async search(): Promise<Findings> {
    const { signal } = this.closing;
    this.round ??= await this.options.load();
    signal.throwIfAborted();
    const { answered, warnings } = await this.round(this.offered, signal);
    for (const id of this.offered.keys()) {
      const misses = answered.has(id) ? 0 : (this.misses.get(id) ?? 0) + 1;
      if (misses < MISSES_TO_REMOVE) this.misses.set(id, misses);
      else this.remove(id);
    }
    for (const [id, properties] of answered) {
      if (properties) this.offered.set(id, properties);
      else this.remove(id);
    }
    const devices = Array.from(this.offered, ([id, properties]) => ({ id, properties, mounts: [], nodes: [] }));
    return { devices, shared: true, warnings: [...new Set(warnings)].sort() };
  }

  private remove(id: string): void {
    this.offered.delete(id);
    this.misses.delete(id);
  }

  private pause(): void {
    if (this.closing.signal.aborted) return;
    const { clock, intervalSeconds, changed } = this.options;
    this.cancelPause = clock.after((intervalSeconds() ?? DEFAULT_INTERVAL_SECONDS) * 1000, () => {
      this.latest = undefined;
      changed();
    });
  }
}
