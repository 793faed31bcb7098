import { EventEmitter } from "node:events";
import type { KubeClient } from "../../kube/client.ts";
import { EventRecorder } from "../../kube/events.ts";
import type { PodResources } from "../../kubelet/pod-resources.ts";
import type { Problems } from "../../runtime/problems.ts";
import { ActiveConfigurations } from "./active-configurations.ts";
import { AkriApi } from "./api.ts";
import { ClusterSync } from "./cluster-sync.ts";
import type { CacheContents } from "./configuration-cache.ts";
import { ConfigurationProblems } from "./configuration-problems.ts";
import type { ConfigurationContext, Settings } from "./context.ts";
import { Informers } from "./informers.ts";
import { Reclaimer, type ReclaimerOptions } from "./reclaimer.ts";
import { ResourceNames } from "./resource-names.ts";
import { untilListed } from "./until-listed.ts";
import { ValueSources } from "./value-sources.ts";

export interface AkriAgentOptions
  extends Pick<
      ConfigurationContext,
      | "node"
      | "stateDirectory"
      | "runtimeDirectory"
      | "sysDirectory"
      | "clock"
      | "files"
      | "log"
      | "onChange"
      | "onDiscovery"
    >,
    Pick<ReclaimerOptions, "tracker" | "promptCheckpointWrite"> {
  readonly client: KubeClient;
  /** Makes the function that starts discoveries, which follow the current settings. */
  readonly handler: (settings: () => Settings) => ConfigurationContext["handler"];
  readonly problems: Problems;
  readonly podResources: PodResources;
}

/**
 * Wires Akri's agent together. `ActiveConfigurations` runs discovery and offers resources, with or without the API
 * server. `ClusterSync` passes it the cluster's Configurations and writes its Instances. `Reclaimer` frees the slots of
 * pods that have ended.
 */
export class AkriAgent {
  readonly activeConfigurations: ActiveConfigurations;
  readonly cluster: ClusterSync;
  private readonly names = new ResourceNames();
  private readonly informers: Informers;
  private readonly events: EventRecorder;
  private readonly configurationProblems: ConfigurationProblems;
  private readonly reclaimer: Reclaimer;
  private readonly stopping = new AbortController();

  constructor(
    public settings: Settings,
    cache: CacheContents,
    options: AkriAgentOptions,
  ) {
    const { client, node, clock, log, problems, podResources } = options;
    this.names.setNative(settings.configuredNames);

    const api = new AkriApi(client, node, this.stopping.signal);
    const informers = new Informers(options);
    const events = new EventRecorder({ client, clock, log, source: { component: "devplugd", host: node } });
    [this.informers, this.events] = [informers, events];
    this.configurationProblems = new ConfigurationProblems({
      ...options,
      events,
      configuration: (key) => informers.configurations.get(key),
    });

    const changes: ConfigurationContext["changes"] = new EventEmitter();
    const context: ConfigurationContext = {
      ...options,
      api,
      changes,
      names: this.names,
      configurationProblems: this.configurationProblems,
      settings: () => this.settings,
      valueSources: new ValueSources(client, clock),
      handler: options.handler(() => this.settings),
      instance: (ref) => informers.instances.get(ref),
      untilListed: (resource) => untilListed(podResources, clock, resource),
    };
    const activeConfigurations = new ActiveConfigurations(context, problems);
    this.activeConfigurations = activeConfigurations;

    this.cluster = new ClusterSync({ ...options, api, informers, events, activeConfigurations, changes });
    informers.on("synced", () => {
      problems.set("remembered", undefined, []);
      this.configurationProblems.renew();
    });

    this.reclaimer = new Reclaimer({ ...options, configurations: () => activeConfigurations.all() });
    changes.on("instances", (_, names) => names.length > 0 && this.reclaimer.wake());

    activeConfigurations.restore(cache);
    this.reclaimer.wake();
  }

  configure(settings: Settings): void {
    if (Bun.deepEquals(settings, this.settings)) return;
    this.settings = settings;
    this.names.setNative(settings.configuredNames);
    this.activeConfigurations.reconcile();
    this.cluster.updateAll();
  }

  /** Leaves Instances, reservations and finalizers in place, so that a restart does not disturb pods. */
  async stop(): Promise<void> {
    const saved = this.activeConfigurations.all().map((active) => active.close());
    this.configurationProblems.close();
    this.reclaimer.close();
    const stopped = [this.informers, this.cluster, this.events].map((part) => part.stop());
    this.stopping.abort();
    await Promise.all([...saved, ...stopped]);
  }
}
