import type { KubeClient } from "../../kube/client.ts";
import { EventRecorder } from "../../kube/events.ts";
import type { KubeletDirectories } from "../../kubelet/directories.ts";
import type { PodResources } from "../../kubelet/pod-resources.ts";
import type { OpenUdevSearch } from "../../model/udev-match.ts";
import type { Problems } from "../../runtime/problems.ts";
import { debugEcho } from "../../sources/handlers/debug-echo.ts";
import { external } from "../../sources/handlers/external/external.ts";
import type { ExternalHandlers } from "../../sources/handlers/external/subscription.ts";
import type { Handler } from "../../sources/handlers/handler.ts";
import { networkHandlers } from "../../sources/handlers/network.ts";
import { udev } from "../../sources/handlers/udev.ts";
import { ActiveConfigurations } from "./active-configurations.ts";
import { AkriApi } from "./api.ts";
import { ClusterSync } from "./cluster-sync.ts";
import { ConfigurationProblems } from "./configuration-problems.ts";
import type { ConfigurationContext, Settings } from "./context.ts";
import { readTraces, untilListed } from "./kubelet-books.ts";
import { Reclaimer } from "./reclaimer.ts";
import { ResourceNames } from "./resource-names.ts";
import { ValueSources } from "./value-sources.ts";

export interface AkriAgentOptions
  extends Pick<
    ConfigurationContext,
    "node" | "stateDirectory" | "clock" | "files" | "log" | "onChange" | "onDiscovery"
  > {
  readonly client: KubeClient;
  readonly problems: Problems;
  readonly kubelet: KubeletDirectories;
  readonly podResources: PodResources;
  readonly devDirectory: string;
  readonly openUdevSearch: OpenUdevSearch;
  readonly externalHandlers: ExternalHandlers;
}

/**
 * Wires the parts together. The catalogue serves kubelet from what the handlers find, and needs no API server. The
 * cluster side feeds it Configurations and writes its Instances. The reclaimer frees the slots of pods that have gone.
 */
export class AkriAgent {
  readonly activeConfigurations: ActiveConfigurations;
  readonly cluster: ClusterSync;
  private readonly handlers: Map<string, Handler>;
  private readonly names = new ResourceNames();
  private readonly events: EventRecorder;
  private readonly configurationProblems: ConfigurationProblems;
  private readonly reclaimer: Reclaimer;
  private readonly stopping = new AbortController();

  constructor(
    public settings: Settings,
    options: AkriAgentOptions,
  ) {
    const { client, node, clock, log, problems, kubelet, podResources } = options;
    this.names.reserve(new Set(settings.reserved));
    this.handlers = new Map([
      ["udev", udev(options.openUdevSearch, options.devDirectory)],
      ["debugEcho", debugEcho(settings.debugEcho)],
      ...networkHandlers({ clock, settings: () => this.settings }),
    ]);
    const notBuiltIn = external(options.externalHandlers);

    const api = new AkriApi(client, node, this.stopping.signal);
    const events = new EventRecorder({ client, clock, log, source: { component: "devplugd", host: node } });
    this.events = events;
    this.configurationProblems = new ConfigurationProblems({
      ...options,
      events,
      configuration: (key) => this.cluster.configurations.get(key),
    });
    this.reclaimer = new Reclaimer({
      ...options,
      holdings: podResources.holdings,
      traces: () => readTraces(kubelet),
      configurations: () => this.activeConfigurations.all(),
    });
    const context: ConfigurationContext = {
      ...options,
      api,
      names: this.names,
      configurationProblems: this.configurationProblems,
      settings: () => this.settings,
      valueSources: new ValueSources(client, clock),
      handler: (name) => this.handlers.get(name) ?? notBuiltIn,
      instance: (ref) => this.cluster.instances.get(ref),
      untilListed: (resource) => untilListed(podResources, clock, resource),
      onFirstScan: (configuration) => this.cluster.writeInstancesOf(configuration),
      onInstances: ({ namespace }, names) => {
        for (const name of names) this.cluster.write({ namespace, name });
        if (names.length > 0) this.reclaimer.wake();
      },
    };
    this.activeConfigurations = new ActiveConfigurations(context, problems);
    this.cluster = new ClusterSync({
      ...options,
      client,
      api,
      events,
      activeConfigurations: this.activeConfigurations,
      onSynced: () => {
        problems.set("remembered", undefined, []);
        this.configurationProblems.renew();
      },
    });
    this.activeConfigurations.restore();
    this.reclaimer.wake();
  }

  configure(settings: Settings): void {
    const previous = this.settings;
    if (Bun.deepEquals(settings, previous)) return;
    this.settings = settings;
    this.names.reserve(new Set(settings.reserved));
    if (!Bun.deepEquals(settings.debugEcho, previous.debugEcho)) {
      this.handlers.set("debugEcho", debugEcho(settings.debugEcho));
    }
    this.activeConfigurations.reconcile();
    this.cluster.updateAll();
  }

  /** Instances, claims and finalizers all stay, so that a restart disturbs nothing. */
  async stop(): Promise<void> {
    for (const active of this.activeConfigurations.all()) active.close();
    this.configurationProblems.close();
    const stopped = [this.cluster, this.reclaimer, this.events].map((part) => part.stop());
    this.stopping.abort();
    await Promise.all(stopped);
  }
}
