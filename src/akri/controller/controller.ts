import { type KubeClient, MAX_IN_FLIGHT } from "../../kube/client.ts";
import { EventRecorder } from "../../kube/events.ts";
import { Indexer } from "../../kube/indexer.ts";
import { Informer } from "../../kube/informer.ts";
import { controllerOf, type KubeObject, keyOf, type Ref, refOf } from "../../kube/objects.ts";
import type { Rate } from "../../kube/rate-limiter.ts";
import type { Clock } from "../../runtime/clock.ts";
import type { Log } from "../../runtime/log.ts";
import { Problems } from "../../runtime/problems.ts";
import { Semaphore } from "../../runtime/semaphore.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance, withSpec } from "../objects.ts";
import type { Context } from "./context.ts";
import { Dependents, type Wanted } from "./dependents.ts";
import { brokerJobs, brokerPods, configurationServices, type DesiredObject, instanceServices } from "./desired.ts";
import { LostNodes, type WithAgents, withAgents } from "./lost-nodes.ts";
import { type Dependent, JOB, type OwnerKey, ownerKey, ownerKeyOf, POD, SERVICE, splitOwnerKey } from "./objects.ts";

/** Twice a node's rate, since one controller writes for the whole cluster. */
export const CONTROLLER_RATE: Rate = { perSecond: 100, burst: 200 };

export interface ControllerOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Log;
  /** How long a node may be unready or unknown before it counts as lost. */
  readonly nodeGraceMs: number;
}

type ForInstance = (configuration: Configuration, instance: Instance) => DesiredObject[];

const NOTHING: Wanted = { objects: [] };

/** Runs for one term as leader. It watches Configurations and Instances, and works out the objects that each needs. */
export class Controller {
  private readonly context: Context;
  private readonly stopping = new AbortController();
  private readonly configurations: Informer<Configuration, WithAgents<Configuration>>;
  private readonly instances: Informer<Instance, WithAgents<Instance>>;
  private readonly byConfiguration = new Indexer<Instance>((instance) => [keyOf(parentOf(instance))]);
  private readonly pods: Dependents;
  private readonly dependents: readonly Dependents[];
  private readonly lostNodes: LostNodes;
  /** Nothing is reconciled until every informer has synced, since until then an object may only seem to be missing. */
  private synced = false;

  constructor({ client, clock, log, nodeGraceMs }: ControllerOptions) {
    const events = new EventRecorder({ client, clock, log, source: { component: "devplugd-akri-controller" } });
    const [problems, workers] = [new Problems(log), new Semaphore(MAX_IN_FLIGHT)];
    const context = { client, clock, log, problems, events, workers, signal: this.stopping.signal };
    this.context = context;
    this.pods = new Dependents(context, POD, (owner) => this.wanted(owner, brokerPods));
    this.dependents = [
      this.pods,
      new Dependents(context, JOB, (owner) => this.wanted(owner, brokerJobs)),
      new Dependents(context, SERVICE, (owner) => this.wanted(owner, instanceServices, configurationServices)),
    ];
    this.lostNodes = new LostNodes(context, nodeGraceMs, (owner) => {
      const { isInstance, key } = splitOwnerKey(owner);
      return this.synced ? (isInstance ? this.instances : this.configurations).get(key) : undefined;
    });
    this.configurations = new Informer({
      ...context,
      kind: CONFIGURATION,
      keep: withAgents,
      onChange: (...change) => this.configurationChanged(...change),
    });
    this.instances = new Informer({
      ...context,
      kind: INSTANCE,
      keep: (instance) => withAgents(withSpec(instance)),
      onChange: (...change) => this.instanceChanged(...change),
    });
    void this.start();
  }

  brokerPods(): Dependent[] {
    return [...this.pods.informer.values()].filter(ownerKeyOf);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    const parts = [this.configurations, this.instances, this.lostNodes, ...this.dependents, this.context.events];
    await Promise.all(parts.map((part) => part.stop()));
  }

  private async start(): Promise<void> {
    const { log, signal } = this.context;
    const dependents = this.dependents.map(({ informer }) => informer);
    for (const { synced } of [this.configurations, this.instances, this.lostNodes.informer, ...dependents]) {
      for await (const isSynced of synced.values(signal)) if (isSynced) break;
    }
    if (signal.aborted) return;
    this.synced = true;
    const owners = new Set([
      ...this.configurations.values().map(({ metadata }) => ownerKey("Configuration", metadata)),
      ...this.instances.values().map(({ metadata }) => ownerKey("Instance", metadata)),
      ...dependents.flatMap((informer) => [...informer.values()].flatMap((object) => ownerKeyOf(object) ?? [])),
    ]);
    log("info", "in sync with the cluster", { instances: [...this.instances.values()].length });
    for (const owner of owners) {
      this.requeue(owner);
      this.lostNodes.requeue(owner);
    }
  }

  private configurationChanged(
    key: string,
    current?: WithAgents<Configuration>,
    previous?: WithAgents<Configuration>,
  ): void {
    const owner = ownerKey("Configuration", refOf(key));
    this.lostNodes.changed(owner, current, previous);
    if (isUnchanged(current, previous, ({ metadata }) => metadata.generation)) return;
    this.requeue(owner);
    for (const { metadata } of this.byConfiguration.members(key)) this.requeue(ownerKey("Instance", metadata));
  }

  private instanceChanged(key: string, current?: WithAgents<Instance>, previous?: WithAgents<Instance>): void {
    const owner = ownerKey("Instance", refOf(key));
    this.lostNodes.changed(owner, current, previous);
    const parents = this.byConfiguration.update(key, current, previous);
    if (isUnchanged(current, previous, ({ spec }) => [spec.configurationName, spec.shared, spec.nodes])) return;
    this.requeue(owner);
    for (const parent of parents) this.requeue(ownerKey("Configuration", refOf(parent)));
  }

  private requeue(owner: OwnerKey): void {
    if (this.synced) for (const dependents of this.dependents) dependents.requeue(owner);
  }

  private wanted(
    owner: OwnerKey,
    forInstance: ForInstance,
    forConfiguration?: (configuration: Configuration) => DesiredObject[],
  ): Wanted | undefined {
    if (!this.synced) return undefined;
    const { isInstance, key } = splitOwnerKey(owner);
    if (isInstance) return this.wantedByInstance(key, forInstance);
    const configuration = this.configurations.get(key);
    if (!configuration || configuration.metadata.deletionTimestamp) return afterDeletion(configuration);
    const isInUse = this.byConfiguration.members(key).length > 0;
    return { configuration, objects: (isInUse && forConfiguration?.(configuration)) || [] };
  }

  private wantedByInstance(key: string, objectsOf: ForInstance): Wanted | undefined {
    const instance = this.instances.get(key);
    if (!instance || instance.metadata.deletionTimestamp) return afterDeletion(instance);
    const configuration = this.configurations.get(parentOf(instance));
    // One watch may lag behind the other: either the Configuration will appear, or the Instance will be deleted.
    if (!configuration || configuration.metadata.deletionTimestamp) return undefined;
    const { uid } = configuration.metadata;
    if ((controllerOf(instance)?.uid ?? uid) !== uid) return undefined;

    const { brokerPodSpec, brokerJobSpec } = configuration.spec?.brokerSpec ?? {};
    if (brokerPodSpec && brokerJobSpec) {
      const message = "brokerSpec has both brokerPodSpec and brokerJobSpec; give one";
      this.context.events.warn(CONFIGURATION, configuration, "InvalidBrokerSpec", message);
      return undefined;
    }
    return { configuration, objects: objectsOf(configuration, instance) };
  }
}

function parentOf({ metadata, spec }: Instance): Ref {
  return { namespace: metadata.namespace, name: spec.configurationName };
}

/** Deletes a deleted owner's objects, except after `--cascade=orphan`. The garbage collector does only 20 a second. */
function afterDeletion(owner: KubeObject | undefined): Wanted | undefined {
  return owner?.metadata.finalizers?.includes("orphan") ? undefined : NOTHING;
}

/** Ignores slots, labels and annotations, which change often and must not reset a backoff. */
function isUnchanged<T extends KubeObject>(
  one: T | undefined,
  other: T | undefined,
  own: (object: T) => unknown,
): boolean {
  const relevant = (object: T): unknown => {
    const { uid, deletionTimestamp, ownerReferences } = object.metadata;
    return [uid, deletionTimestamp, ownerReferences, own(object)];
  };
  return Bun.deepEquals(one && relevant(one), other && relevant(other));
}
