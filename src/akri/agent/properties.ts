import type { DiscoveryRequest } from "../../model/discovered.ts";
import { type ParsedSpec, type Reference, sourceOf } from "./parsed-spec.ts";
import type { ValueSource, ValueSources } from "./value-sources.ts";

export interface PropertiesOptions {
  readonly valueSources: Pick<ValueSources, "open">;
  /** Whether the Configuration may read the Secrets and ConfigMaps of that namespace. */
  readonly mayRead: (namespace: string) => boolean;
}

export interface Resolved {
  readonly request: DiscoveryRequest;
  readonly warnings: readonly string[];
}

/** Resolves one Configuration's `discoveryProperties`. Values from Secrets and ConfigMaps are never written to disk. */
export class Properties {
  private readonly sources = new Map<string, ValueSource>();

  constructor(
    private readonly handler: ParsedSpec["handler"],
    private readonly options: PropertiesOptions,
    private readonly changed: () => void,
  ) {}

  /** Returns undefined until the API server has answered. Throws if a value is missing or may not be read. */
  resolve(): Resolved | undefined {
    const { name, details, references } = this.handler;
    this.checkNamespaces(references);
    const properties = new Map<string, Uint8Array>(
      Object.entries(this.handler.properties).map(([property, text]) => [property, Buffer.from(text)]),
    );
    const [secrets, warnings]: [Uint8Array[], Set<string>] = [[], new Set()];
    const readings = references.map((reference) => ({ reference, ...this.sourceFor(reference).read() }));
    for (const { reference, known, values, error } of readings) {
      const [source, value] = [sourceOf(reference), values?.get(reference.key)];
      const hint = error?.includes("forbidden") ? "; see devplugd manifests akri --read-secrets" : "";
      if (!known && error) throw refusal(reference, `cannot read the ${source}: ${error}${hint}`);
      if (!known) return undefined;
      if (error) warnings.add(`a change to the ${source} would be missed: ${error}${hint}`);
      if (!value && reference.optional) continue;
      if (!value)
        throw refusal(reference, values ? `the ${source} has no key ${reference.key}` : `there is no ${source}`);
      properties.set(reference.property, value);
      if (reference.kind === "Secret") secrets.push(value);
    }
    return { request: { name, details, properties, secrets }, warnings: [...warnings] };
  }

  close(): void {
    for (const source of this.sources.values()) source.close();
    this.sources.clear();
  }

  /** Stops a Configuration's author from using the agent's role to read another namespace's Secrets. */
  private checkNamespaces(references: readonly Reference[]): void {
    const foreign = references.find(({ from }) => !this.options.mayRead(from.namespace));
    if (!foreign) return;
    this.close();
    const cause = "is in another namespace, which the node's akri.propertyNamespaces does not list";
    throw refusal(foreign, `the ${sourceOf(foreign)} ${cause}`);
  }

  private sourceFor(reference: Reference): ValueSource {
    const source = this.sources.get(sourceOf(reference)) ?? this.options.valueSources.open(reference, this.changed);
    this.sources.set(sourceOf(reference), source);
    return source;
  }
}

function refusal({ property }: Reference, cause: string): Error {
  return new Error(`discoveryProperties: ${property}: ${cause}`);
}
