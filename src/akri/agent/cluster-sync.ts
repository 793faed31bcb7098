import { isConflict } from "../../kube/errors.ts";
import type { EventRecorder } from "../../kube/events.ts";
import { keyOf, type Ref, refOf } from "../../kube/objects.ts";
import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import type { Problems } from "../../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { CONFIGURATION, type Configuration, type Instance } from "../objects.ts";
import type { ActiveConfigurations } from "./active-configurations.ts";
import { type AkriApi, involves } from "./api.ts";
import type { ConfigurationContext } from "./context.ts";
import type { Informers } from "./informers.ts";
import { type DesiredState, InstanceReconciler } from "./instance-reconciler.ts";

export interface ClusterSyncOptions {
  readonly node: string;
  readonly informers: Informers;
  readonly api: AkriApi;
  readonly clock: Clock;
  readonly problems: Problems;
  readonly events: EventRecorder;
  readonly activeConfigurations: ActiveConfigurations;
  readonly changes: ConfigurationContext["changes"];
}

/**
 * Passes the cluster's Configurations to `ActiveConfigurations`, and keeps this node's Instances and finalizers up to
 * date. It does nothing until the informers have synced.
 */
export class ClusterSync {
  private readonly reconciler: InstanceReconciler;
  private readonly finalizers: WorkQueue<string>;
  private stopped = false;

  constructor(private readonly options: ClusterSyncOptions) {
    const { clock, informers, changes } = options;
    this.reconciler = new InstanceReconciler({
      ...options,
      actual: (key) => informers.instances.get(key),
      desiredState: (key) => this.desiredStateOf(key),
    });
    this.finalizers = new WorkQueue({
      clock,
      handle: (key) => this.syncFinalizer(key),
      onError: (key, error) => isConflict(error) || this.stopped || this.report(key, [messageOf(error)]),
    });
    informers.on("synced", () => this.updateAll());
    informers.on("reconnected", () => this.reconciler.retryFailures());
    informers.on("configuration", (...change) => this.configurationChanged(...change));
    informers.on("instance", (key) => this.instanceChanged(key));
    changes.on("firstScan", (configuration) => this.writeInstancesOf(configuration));
    changes.on("instances", ({ namespace }, names) => {
      for (const name of names) this.write({ namespace, name });
    });
  }

  /** Reconciles every Configuration and Instance. */
  updateAll(): void {
    const { activeConfigurations, informers } = this.options;
    if (!informers.synced) return;
    const listed = Array.from(informers.configurations.values(), ({ metadata }) => keyOf(metadata));
    for (const key of new Set([...activeConfigurations.all().map(({ key }) => key), ...listed])) this.update(key);
    for (const { metadata } of informers.instances.values()) this.write(metadata);
  }

  private write(instance: Ref): void {
    if (this.options.informers.synced) this.reconciler.queue.add(keyOf(instance));
  }

  private writeInstancesOf(configuration: Ref): void {
    const desired = this.options.activeConfigurations.get(keyOf(configuration))?.desired.keys() ?? [];
    for (const name of desired) this.write({ namespace: configuration.namespace, name });
    for (const { metadata } of this.joinedInstances(keyOf(configuration))) this.write(metadata);
  }

  /** True once no Instance or Configuration has this node's name, reservation or finalizer. */
  hasLeft(): boolean {
    const { node, informers } = this.options;
    return (
      informers.synced &&
      !informers.instances.values().some((instance) => involves(node, instance)) &&
      !informers.configurations.values().some(({ metadata }) => metadata.finalizers?.includes(node))
    );
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await Promise.all([this.reconciler.stop(), this.finalizers.stop()]);
  }

  private configurationChanged(key: string, current?: Configuration, previous?: Configuration): void {
    const relevantFields = (one?: Configuration): unknown => [
      one?.metadata.uid,
      one?.metadata.deletionTimestamp,
      one?.spec,
    ];
    if (Bun.deepEquals(relevantFields(current), relevantFields(previous))) this.finalizers.add(key);
    else this.update(key);
  }

  private update(key: string): void {
    const { activeConfigurations, informers, events, node } = this.options;
    const configuration = informers.configurations.get(key);
    activeConfigurations.update(key, configuration);
    if (configuration && !activeConfigurations.servesNamespace(configuration.metadata.namespace)) {
      const message = `the config of node ${node} does not let it serve this namespace`;
      events.warn(CONFIGURATION, configuration, "NamespaceNotServed", message);
    }
    this.writeInstancesOf(refOf(key));
    this.finalizers.add(key);
  }

  private instanceChanged(key: string): void {
    const parent = parentOf(refOf(key));
    const active = this.options.activeConfigurations.get(parent);
    active?.instanceChanged(refOf(key).name);
    this.reconciler.queue.add(key);
    if (!active) this.finalizers.add(parent);
  }

  private desiredStateOf(key: string): DesiredState {
    const { activeConfigurations, informers } = this.options;
    const { namespace, name } = refOf(key);
    const parent = parentOf({ namespace, name });
    const [owner, active] = [informers.configurations.get(parent), activeConfigurations.get(parent)];
    if (!owner || owner.metadata.deletionTimestamp || !activeConfigurations.servesNamespace(namespace))
      return "unwanted";
    const desired = active?.desired.get(name);
    if (active && desired) return { owner, desired, allocator: active.allocator };
    return active?.scanned ? "unwanted" : "unknown";
  }

  /**
   * Adds or removes this node's finalizer, which keeps a deleted Configuration until the node has left its Instances.
   */
  private async syncFinalizer(key: string): Promise<Outcome> {
    const { api, activeConfigurations, informers, node } = this.options;
    const configuration = informers.configurations.get(key);
    if (configuration && activeConfigurations.get(key)) await api.setFinalizer(CONFIGURATION, configuration, true);
    else if (configuration?.metadata.finalizers?.includes(node) && this.joinedInstances(key).length === 0) {
      await api.setFinalizer(CONFIGURATION, configuration, false);
    }
    this.report(key, []);
    return undefined;
  }

  private joinedInstances(parent: string): Instance[] {
    return [...this.options.informers.instances.values()].filter(
      (one) => parentOf(one.metadata) === parent && involves(this.options.node, one),
    );
  }

  private report(key: string, messages: readonly string[]): void {
    this.options.problems.set(`finalizer ${key}`, undefined, messages);
  }
}

/** The key of an Instance's Configuration. It is derived from the name, since the Instance may not exist yet. */
function parentOf({ namespace, name }: Ref): string {
  return keyOf({ namespace, name: name.slice(0, name.lastIndexOf("-")) });
}
