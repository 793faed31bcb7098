import type { ResourceSpec } from "../config/config.ts";
import { ResourceScanner, type ResourceScannerContext } from "./resource-scanner.ts";

/** Runs a ResourceScanner for each resource of the node's config, whether or not kubelet is up. */
export class Inventory {
  private readonly scanners = new Map<string, ResourceScanner>();
  private configured: readonly ResourceSpec[] = [];

  constructor(private readonly context: ResourceScannerContext) {}

  /** Touches only the resources whose spec differs. A configured resource wins over a derived one of the same name. */
  configure(specs: readonly ResourceSpec[]): void {
    this.configured = specs;
    const wanted = new Map(specs.map((spec) => [spec.name, spec]));
    for (const spec of specs.flatMap(({ name }) => this.scanners.get(name)?.derived ?? [])) {
      if (!wanted.has(spec.name)) wanted.set(spec.name, spec);
    }
    for (const [name, scanner] of this.scanners) {
      if (wanted.has(name)) continue;
      this.scanners.delete(name);
      scanner.remove();
    }
    for (const [name, spec] of wanted) {
      const scanner = this.scanners.get(name);
      if (!scanner)
        this.scanners.set(name, new ResourceScanner(spec, this.context, () => this.configure(this.configured)));
      else if (!Bun.deepEquals(scanner.spec, spec)) scanner.edit(spec);
    }
  }

  /** The resources without a good scan. Those of external handlers are left out: they are served only by the owner. */
  unscanned(): string[] {
    return [...this.scanners.values()].flatMap(({ spec, hasScan }) => (hasScan || spec.handler ? [] : spec.name));
  }

  get usesNvidia(): boolean {
    return this.configured.some(({ nvidia }) => nvidia);
  }

  scannerOf(name: string): Pick<ResourceScanner, "servedSpec" | "doubt" | "explain"> | undefined {
    return this.scanners.get(name);
  }

  async takeOver(): Promise<void> {
    await Promise.all(this.scanners.values().map((scanner) => scanner.takeOver()));
  }

  close(): void {
    for (const scanner of this.scanners.values()) scanner.close();
  }
}
