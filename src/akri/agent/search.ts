import type { DiscoveryRequest, HandlerDevices } from "../../model/discovered.ts";
import type { Notice } from "../../runtime/file-watcher.ts";
import type { Discovery, Findings, Handler } from "../../sources/handlers/handler.ts";
import { Scanner, type ScannerOptions } from "../../sources/scanner.ts";
import { type Inspections, inspect } from "./inspection.ts";
import type { ParsedSpec } from "./parsed-spec.ts";
import { Properties, type PropertiesOptions, type Resolved } from "./properties.ts";

export interface SearchResult extends Findings {
  readonly inspections: Inspections;
}

export interface SearchOptions extends PropertiesOptions, ScannerOptions<SearchResult> {
  readonly sysDirectory: string;
  /** What this handler has found so far. */
  readonly previous: () => HandlerDevices | undefined;
}

/** Runs a discovery handler for one Configuration, and restarts it when a Secret or ConfigMap that it uses changes. */
export class Search {
  readonly scanner: Scanner<SearchResult>;
  private readonly properties: Properties;
  private running?: { readonly request: DiscoveryRequest; readonly discovery: Discovery };

  /** Throws if the handler refuses the request. If values have to be fetched first, the scan fails instead. */
  constructor(
    readonly handler: Handler,
    readonly request: ParsedSpec["handler"],
    private readonly options: SearchOptions,
  ) {
    this.properties = new Properties(request, options, () => this.scanner.rescan());
    this.scanner = new Scanner((rescan) => {
      if (request.references.length === 0) this.current(rescan);
      return { scan: (notice) => this.scan(notice, rescan), close: () => this.halt() };
    }, options);
  }

  close(): void {
    this.scanner.close();
    this.properties.close();
  }

  private async scan(notice: Notice, rescan: () => void): Promise<SearchResult | undefined> {
    const current = this.current(rescan);
    const findings = await current?.discovery.scan(notice);
    if (!current || !findings) return undefined;
    const inspections = await inspect(this.options.sysDirectory, findings.devices);
    return { ...findings, inspections, warnings: [...current.warnings, ...findings.warnings] };
  }

  /** The discovery for the properties' current values. One whose values have changed or gone is stopped first. */
  private current(rescan: () => void): { discovery: Discovery; warnings: readonly string[] } | undefined {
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
      discovery: this.handler({ ...request, previous: this.options.previous() }, rescan),
    };
    return { discovery: this.running.discovery, warnings };
  }

  private halt(): void {
    this.running?.discovery.close?.();
    this.running = undefined;
  }
}
