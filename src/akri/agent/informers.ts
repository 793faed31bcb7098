import { EventEmitter } from "node:events";
import type { KubeClient } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { withoutManagedFields } from "../../kube/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Problems } from "../../runtime/problems.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance, withSpec } from "../objects.ts";
import { involves } from "./api.ts";

interface InformersOptions {
  readonly node: string;
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly problems: Problems;
}

/** The cached Configurations and Instances of all namespaces. Changes are emitted only after `synced`. */
export class Informers extends EventEmitter<{
  synced: [];
  reconnected: [];
  configuration: [key: string, current: Configuration | undefined, previous: Configuration | undefined];
  instance: [key: string];
}> {
  readonly configurations: Informer<Configuration>;
  readonly instances: Informer<Instance>;
  /** True once both kinds have been listed. */
  synced = false;

  constructor(options: InformersOptions) {
    super();
    const common = { ...options, onListed: () => this.listed(), onReconnected: () => this.emit("reconnected") };
    this.configurations = new Informer({
      ...common,
      kind: CONFIGURATION,
      keep: trimConfiguration,
      onChange: (...change) => this.synced && this.emit("configuration", ...change),
    });
    this.instances = new Informer({
      ...common,
      kind: INSTANCE,
      keep: (instance) => trimInstance(options.node, withSpec(withoutManagedFields(instance))),
      onChange: (key) => this.synced && this.emit("instance", key),
    });
  }

  async stop(): Promise<void> {
    await Promise.all([this.configurations.stop(), this.instances.stop()]);
  }

  private listed(): void {
    if (this.synced || !this.configurations.synced.get() || !this.instances.synced.get()) return;
    this.synced = true;
    this.emit("synced");
  }
}

/** Drops what the agent never reads: annotations, which often repeat the whole object, and the brokers' specs. */
function trimConfiguration({ metadata, spec }: Configuration): Configuration {
  const { discoveryHandler, capacity, brokerProperties } = spec ?? {};
  return {
    metadata: { ...metadata, managedFields: undefined, annotations: undefined },
    spec: { discoveryHandler, capacity, brokerProperties },
  };
}

/** Drops the properties of other nodes' unshared Instances, which are most of a cluster's, to save memory. */
function trimInstance(node: string, instance: Instance): Instance {
  if (instance.spec.shared || involves(node, instance)) return instance;
  return { ...instance, spec: { ...instance.spec, brokerProperties: undefined } };
}
