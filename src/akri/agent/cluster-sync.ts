import type { KubeClient } from "../../kube/client.ts";
import { isConflict } from "../../kube/errors.ts";
import type { EventRecorder } from "../../kube/events.ts";
import { Informer } from "../../kube/informer.ts";
import { keyOf, type Ref, refOf, withoutManagedFields } from "../../kube/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Problems } from "../../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance, withSpec } from "../objects.ts";
import type { ActiveConfigurations } from "./active-configurations.ts";
import { type AkriApi, involves } from "./api.ts";
import { type DesiredState, InstanceReconciler } from "./instance-reconciler.ts";

export interface ClusterSyncOptions {
  readonly node: string;
  readonly client: KubeClient;
  readonly api: AkriApi;
  readonly clock: Clock;
  readonly problems: Problems;
  readonly events: EventRecorder;
  readonly activeConfigurations: ActiveConfigurations;
  readonly onSynced: () => void;
}

/** Follows Configurations and Instances, and keeps this node's mark on them right. It waits until it has seen both. */
export class ClusterSync {
  readonly configurations: Informer<Configuration>;
  readonly instances: Informer<Instance>;
  private synced = false;
  private readonly reconciler: InstanceReconciler;
  private readonly finalizers: WorkQueue<string>;
  private stopped = false;

  constructor(private readonly options: ClusterSyncOptions) {
    const { node, clock } = options;
    this.reconciler = new InstanceReconciler({
      ...options,
      actual: (key) => this.instances.get(key),
      desiredState: (key) => this.desiredStateOf(key),
    });
    this.finalizers = new WorkQueue({
      clock,
      handle: (key) => this.syncFinalizer(key),
      onError: (key, error) => isConflict(error) || this.stopped || this.report(key, [messageOf(error)]),
    });
    const common = { ...options, onListed: () => this.listed(), onReconnected: () => this.reconciler.retryFailures() };
    this.configurations = new Informer({
      ...common,
      kind: CONFIGURATION,
      keep: trimConfiguration,
      onChange: (key, current, previous) => this.configurationChanged(key, current, previous),
    });
    this.instances = new Informer({
      ...common,
      kind: INSTANCE,
      keep: (instance) => trimInstance(node, withSpec(withoutManagedFields(instance))),
      onChange: (key) => this.instanceChanged(key),
    });
  }

  /** Takes in every Configuration afresh. */
  updateAll(): void {
    const { activeConfigurations } = this.options;
    if (!this.synced) return;
    const listed = Array.from(this.configurations.values(), ({ metadata }) => keyOf(metadata));
    for (const key of new Set([...activeConfigurations.all().map(({ key }) => key), ...listed])) this.update(key);
    for (const { metadata } of this.instances.values()) this.write(metadata);
  }

  write(instance: Ref): void {
    if (this.synced) this.reconciler.queue.add(keyOf(instance));
  }

  writeInstancesOf(configuration: Ref): void {
    const desired = this.options.activeConfigurations.get(keyOf(configuration))?.desired.keys() ?? [];
    for (const name of desired) this.write({ namespace: configuration.namespace, name });
    for (const { metadata } of this.joinedInstances(keyOf(configuration))) this.write(metadata);
  }

  /** True once no object bears this node's mark. */
  hasLeft(): boolean {
    const { node } = this.options;
    return (
      this.synced &&
      !this.instances.values().some((instance) => involves(node, instance)) &&
      !this.configurations.values().some(({ metadata }) => metadata.finalizers?.includes(node))
    );
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await Promise.all(
      [this.configurations, this.instances, this.reconciler, this.finalizers].map((part) => part.stop()),
    );
  }

  private listed(): void {
    if (this.synced || !this.configurations.synced.get() || !this.instances.synced.get()) return;
    this.synced = true;
    this.updateAll();
    this.options.onSynced();
  }

  private configurationChanged(key: string, current?: Configuration, previous?: Configuration): void {
    if (!this.synced) return;
    const relevantFields = (one?: Configuration): unknown => [
      one?.metadata.uid,
      one?.metadata.deletionTimestamp,
      one?.spec,
    ];
    if (Bun.deepEquals(relevantFields(current), relevantFields(previous))) this.finalizers.add(key);
    else this.update(key);
  }

  private update(key: string): void {
    const { activeConfigurations, events, node } = this.options;
    const configuration = this.configurations.get(key);
    activeConfigurations.update(key, configuration);
    if (configuration && !activeConfigurations.servesNamespace(configuration.metadata.namespace)) {
      const message = `the config of node ${node} does not let it serve this namespace`;
      events.warn(CONFIGURATION, configuration, "NamespaceNotServed", message);
    }
    this.writeInstancesOf(refOf(key));
    this.finalizers.add(key);
  }

  private instanceChanged(key: string): void {
    if (!this.synced) return;
    const parent = parentOf(refOf(key));
    const active = this.options.activeConfigurations.get(parent);
    active?.instanceChanged(refOf(key).name);
    this.reconciler.queue.add(key);
    if (!active) this.finalizers.add(parent);
  }

  private desiredStateOf(key: string): DesiredState {
    const { activeConfigurations } = this.options;
    const { namespace, name } = refOf(key);
    const parent = parentOf({ namespace, name });
    const [owner, active] = [this.configurations.get(parent), activeConfigurations.get(parent)];
    if (!owner || owner.metadata.deletionTimestamp || !activeConfigurations.servesNamespace(namespace))
      return "unwanted";
    const desired = active?.desired.get(name);
    if (active && desired) return { owner, desired, allocator: active.allocator };
    return active?.scanned ? "unwanted" : "unknown";
  }

  /** The finalizer holds a deleted Configuration until this node has left its Instances. */
  private async syncFinalizer(key: string): Promise<Outcome> {
    const { api, activeConfigurations, node } = this.options;
    const configuration = this.configurations.get(key);
    if (configuration && activeConfigurations.get(key)) await api.setFinalizer(CONFIGURATION, configuration, true);
    else if (configuration?.metadata.finalizers?.includes(node) && this.joinedInstances(key).length === 0) {
      await api.setFinalizer(CONFIGURATION, configuration, false);
    }
    this.report(key, []);
    return undefined;
  }

  private joinedInstances(parent: string): Instance[] {
    return [...this.instances.values()].filter(
      (one) => parentOf(one.metadata) === parent && involves(this.options.node, one),
    );
  }

  private report(key: string, messages: readonly string[]): void {
    this.options.problems.set(`finalizer ${key}`, undefined, messages);
  }
}

/** By the name alone, which is all there is of an Instance that is yet to be made. */
function parentOf({ namespace, name }: Ref): string {
  return keyOf({ namespace, name: name.slice(0, name.lastIndexOf("-")) });
}

/** Annotations often hold the whole object again, and the brokers' specs are the controller's business. */
function trimConfiguration({ metadata, spec }: Configuration): Configuration {
  const { discoveryHandler, capacity, brokerProperties } = spec ?? {};
  return {
    metadata: { ...metadata, managedFields: undefined, annotations: undefined },
    spec: { discoveryHandler, capacity, brokerProperties },
  };
}

/** Most of a cluster's Instances are other nodes' own. */
function trimInstance(node: string, instance: Instance): Instance {
  if (instance.spec.shared || involves(node, instance)) return instance;
  return { ...instance, spec: { ...instance.spec, brokerProperties: undefined } };
}
