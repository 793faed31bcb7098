import type { DiscoveredDevice } from "../../model/discovered.ts";
import type { Cancel, Clock } from "../../runtime/clock.ts";
import type { Discovery, Findings } from "./handler.ts";

const DEFAULT_INTERVAL_SECONDS = 10;
/** One miss may be a lost datagram or a busy device, and removing an Instance deletes its broker pods. */
const MISSES_TO_REMOVE = 3;

export type Properties = DiscoveredDevice["properties"];

interface SearchResult {
  /** Each device that answered, by ID. One that a filter refuses has no properties. */
  readonly answered: ReadonlyMap<string, Properties | undefined>;
  readonly warnings: readonly string[];
}

/** One search of the network. `offered` has the devices that are on offer as it begins, by ID. */
export type NetworkSearch = (offered: ReadonlyMap<string, Properties>, signal: AbortSignal) => Promise<SearchResult>;

export interface PeriodicDiscoveryOptions {
  readonly clock: Clock;
  readonly load: () => Promise<NetworkSearch>;
  readonly intervalSeconds: () => number | undefined;
  /** The devices offered before a restart or an edit. They too are removed only after several misses. */
  readonly known: readonly DiscoveredDevice[];
  readonly changed: () => void;
}

/** Searches the network at a fixed interval. A scan between two searches returns the last result. */
export class PeriodicDiscovery implements Discovery {
  private readonly offered: Map<string, Properties>;
  private readonly misses = new Map<string, number>();
  private readonly closing = new AbortController();
  private search?: NetworkSearch;
  private latest?: Promise<Findings>;
  private cancelPause?: Cancel;

  constructor(private readonly options: PeriodicDiscoveryOptions) {
    this.offered = new Map(options.known.map(({ id, properties }) => [id, properties]));
  }

  scan(): Promise<Findings> {
    this.latest ??= this.runSearch().finally(() => this.pause());
    return this.latest;
  }

  close(): void {
    this.closing.abort();
    this.cancelPause?.();
  }

  private async runSearch(): Promise<Findings> {
    const { signal } = this.closing;
    this.search ??= await this.options.load();
    signal.throwIfAborted();
    const { answered, warnings } = await this.search(this.offered, signal);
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
