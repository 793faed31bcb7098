import { keyOf } from "../../kube/objects.ts";
import { Links } from "../../kubelet/links.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Problems } from "../../runtime/problems.ts";
import type { Configuration } from "../objects.ts";
import { ActiveConfiguration } from "./active-configuration.ts";
import { type CacheContents, ConfigurationCache } from "./configuration-cache.ts";
import type { ConfigurationContext } from "./context.ts";
import { parseSpec } from "./parsed-spec.ts";

/** The Configurations that this node serves. They come from the cache on disk until the API server has answered. */
export class ActiveConfigurations {
  private readonly byKey = new Map<string, ActiveConfiguration>();

  constructor(
    private readonly context: ConfigurationContext,
    private readonly problems: Problems,
  ) {}

  get(key: string): ActiveConfiguration | undefined {
    return this.byKey.get(key);
  }

  all(): ActiveConfiguration[] {
    return [...this.byKey.values()];
  }

  servesNamespace(namespace: string | undefined): boolean {
    return this.context.settings().namespaces?.includes(namespace ?? "") ?? true;
  }

  restore(contents: CacheContents): void {
    const { stateDirectory, runtimeDirectory, log } = this.context;
    const errors = [...contents.errors];
    for (const cached of contents.cached) {
      const { node, identity } = cached;
      if (node !== this.context.node || !this.servesNamespace(identity.namespace)) {
        const cache = new ConfigurationCache(stateDirectory, identity);
        const linksRemoved = new Links(cache.linksDirectory, runtimeDirectory).remove();
        cache.erase(linksRemoved).catch((error: unknown) => log("warn", messageOf(error)));
        continue;
      }
      try {
        this.byKey.set(keyOf(identity), ActiveConfiguration.restore(cached, this.context));
      } catch (error) {
        errors.push(`cannot serve ${keyOf(identity)} as it was: ${messageOf(error)}`);
      }
    }
    this.problems.set("remembered", undefined, errors);
  }

  /** Starts, updates or stops serving a Configuration. An invalid spec is reported, and the last valid one stays. */
  update(key: string, configuration: Configuration | undefined): void {
    const { configurationProblems } = this.context;
    const metadata = configuration?.metadata;
    const live = configuration && !metadata?.deletionTimestamp && this.servesNamespace(metadata?.namespace);
    if (!live || this.byKey.get(key)?.identity.uid !== metadata?.uid) this.drop(key);
    if (!live) return;

    const active = this.byKey.get(key);
    const { namespace = "", name, uid, creationTimestamp = "" } = configuration.metadata;
    try {
      const spec = parseSpec(configuration);
      if (active) active.setSpec(spec);
      else
        this.byKey.set(key, new ActiveConfiguration({ namespace, name, uid, creationTimestamp }, spec, this.context));
      configurationProblems.set(key, "InvalidConfiguration", []);
    } catch (error) {
      const consequence = active ? "; the last good spec stays in use" : "";
      configurationProblems.set(key, "InvalidConfiguration", [`${messageOf(error)}${consequence}`]);
    }
  }

  /** Applies changed node settings to every Configuration. */
  reconcile(): void {
    for (const [key, active] of this.byKey) {
      if (this.servesNamespace(active.identity.namespace)) active.setSpec(active.spec);
      else this.drop(key);
    }
  }

  private drop(key: string): void {
    this.byKey.get(key)?.discard();
    this.byKey.delete(key);
    this.context.configurationProblems.clear(key);
  }
}
