import { keyOf } from "../../kube/objects.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Problems } from "../../runtime/problems.ts";
import type { Configuration } from "../objects.ts";
import { ActiveConfiguration } from "./active-configuration.ts";
import { ConfigurationCache } from "./configuration-cache.ts";
import type { ServingContext } from "./context.ts";
import { parseSpec } from "./parsed-spec.ts";

/** The Configurations that this node serves: first as it remembers them, then as the API server has them. */
export class ActiveConfigurations {
  private readonly served = new Map<string, ActiveConfiguration>();

  constructor(
    private readonly context: ServingContext,
    private readonly problems: Problems,
  ) {}

  get(key: string): ActiveConfiguration | undefined {
    return this.served.get(key);
  }

  all(): ActiveConfiguration[] {
    return [...this.served.values()];
  }

  honours(namespace: string | undefined): boolean {
    return this.context.settings().namespaces?.includes(namespace ?? "") ?? true;
  }

  recall(): void {
    const faults: string[] = [];
    try {
      const memory = ConfigurationCache.recallAll(this.context.stateDirectory);
      faults.push(...memory.faults);
      for (const remembered of memory.recalled) {
        const { node, identity } = remembered;
        try {
          if (node !== this.context.node || !this.honours(identity.namespace)) {
            new ConfigurationCache(this.context.stateDirectory, identity).erase();
          } else this.served.set(keyOf(identity), ActiveConfiguration.recall(remembered, this.context));
        } catch (error) {
          faults.push(`cannot serve ${keyOf(identity)} as it was: ${messageOf(error)}`);
        }
      }
    } catch (error) {
      faults.push(messageOf(error));
    }
    this.problems.set("remembered", undefined, faults);
  }

  /** Takes in a Configuration as it now is. A bad one changes nothing. */
  consider(key: string, configuration: Configuration | undefined): void {
    const { complaints } = this.context;
    const metadata = configuration?.metadata;
    const live = configuration && !metadata?.deletionTimestamp && this.honours(metadata?.namespace);
    if (!live || this.served.get(key)?.identity.uid !== metadata?.uid) this.drop(key);
    if (!live) return;

    const served = this.served.get(key);
    const { namespace = "", name, uid, creationTimestamp = "" } = configuration.metadata;
    try {
      const recipe = parseSpec(configuration);
      if (served) served.follow(recipe);
      else
        this.served.set(
          key,
          new ActiveConfiguration({ namespace, name, uid, creationTimestamp }, recipe, this.context),
        );
      complaints.set(key, "InvalidConfiguration", []);
    } catch (error) {
      const upshot = served ? "; the last good spec stays in use" : "";
      complaints.set(key, "InvalidConfiguration", [`${messageOf(error)}${upshot}`]);
    }
  }

  /** For when the node's own settings have changed. */
  reconsider(): void {
    for (const [key, served] of this.served) {
      if (this.honours(served.identity.namespace)) served.follow(served.recipe);
      else this.drop(key);
    }
  }

  private drop(key: string): void {
    this.served.get(key)?.discard();
    this.served.delete(key);
    this.context.complaints.clear(key);
  }
}
