import { join } from "node:path";
import type { AkriService } from "./akri/agent/service.ts";
import type { AllocationTracker } from "./allocations/tracker.ts";
import type { ClusterService } from "./cluster/service.ts";
import { type Config, nodeNameOf, stateDirectoryOf } from "./config/config.ts";
import type { Locks } from "./deviceplugin/locks.ts";
import type { Reconciler } from "./deviceplugin/reconciler.ts";
import type { DraDrivers } from "./dra/drivers.ts";
import type { CdiReplies } from "./inventory/cdi-replies.ts";
import type { Inventory } from "./inventory/inventory.ts";
import type { KubeClient } from "./kube/client.ts";
import type { Credentials } from "./kube/credentials.ts";
import type { KubeletDirectories } from "./kubelet/directories.ts";
import type { PodResources } from "./kubelet/pod-resources.ts";
import { shortHash } from "./model/names.ts";
import type { Holders } from "./replug/holders.ts";
import type { Clock } from "./runtime/clock.ts";
import type { FileWatcher } from "./runtime/file-watcher.ts";
import { Lazy } from "./runtime/lazy.ts";
import type { Log } from "./runtime/log.ts";
import type { Problems } from "./runtime/problems.ts";
import type { HandlerRegistrationServer } from "./sources/handlers/external/registration-server.ts";
import type { Sources } from "./sources/sources.ts";
import type { ApiSwitch } from "./state/api-switch.ts";
import type { NodeState } from "./state/node-state.ts";
import type { Activity } from "./status/activity.ts";

export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
  /** Set when running in place of a vendor's plugin. The node's DRA claims are then another agent's. */
  readonly isVendorMode?: boolean;
  /** Where the repair helper listens, if not where its unit says. */
  readonly helperSocket?: string;
}

/** The parts that every agent has. */
export interface Core {
  readonly kubelet: KubeletDirectories;
  readonly podResources: PodResources;
  readonly locks: Locks;
  readonly activity: Activity;
  readonly plugins: Reconciler;
  readonly tracker: AllocationTracker;
  readonly state: NodeState;
  readonly apiSwitch: ApiSwitch;
  readonly sources: Sources;
  readonly inventory: Inventory;
}

/** The parts whose code, and with it the Kubernetes client, is loaded only on a node that uses them. */
export class Features {
  readonly dra = new Lazy(() => this.loadDra());
  readonly handlerServer = new Lazy(() => this.loadHandlerServer());
  readonly cdiReplies = new Lazy(() => this.loadCdiReplies());
  readonly holders = new Lazy(() => this.loadHolders());
  readonly akri = new Lazy(() => this.loadAkri());
  readonly cluster = new Lazy(() => this.loadCluster());
  /** Read at each request to the API server. */
  kubeconfig?: string;
  private credentials?: Credentials;

  constructor(
    private readonly startConfig: Config,
    private readonly services: Services,
    private readonly core: () => Core,
    private readonly onOffersChange: () => void,
  ) {}

  private loadCdiReplies(): CdiReplies {
    const { CdiReplies } = require("./inventory/cdi-replies.ts") as typeof import("./inventory/cdi-replies.ts");
    const { state, tracker } = this.core();
    const { directories, kubelet } = this.startConfig;
    return new CdiReplies({
      ...this.services,
      state,
      tracker,
      cdiDirectory: directories.cdi,
      runtimeSocket: kubelet.runtimeSocket,
    });
  }

  private loadHolders(): Holders {
    const { Holders } = require("./replug/holders.ts") as typeof import("./replug/holders.ts");
    const { state, tracker, kubelet } = this.core();
    const { directories } = this.startConfig;
    const client = new Lazy(() => this.newKubeClient());
    // Agents on one node differ in their command line or their config.
    const name = shortHash(JSON.stringify([process.argv.slice(2), process.env.DEVPLUGD_CONFIG]));
    return new Holders({
      ...{ ...this.services, state, tracker, kubelet, directories },
      grantsFile: join(directories.runtime, "grants", `${name}.json`),
      runtimeSocket: this.startConfig.kubelet.runtimeSocket,
      kubeClient: () => client.get(),
      onChange: () => this.cluster.loaded?.changed(),
    });
  }

  private loadCluster(): ClusterService {
    const { ClusterService } = require("./cluster/service.ts") as typeof import("./cluster/service.ts");
    const { state, tracker, apiSwitch, inventory, sources, locks, plugins } = this.core();
    const { directories } = this.startConfig;
    const service = new ClusterService({
      ...this.services,
      directories,
      node: {
        ...{ state, tracker, apiSwitch, inventory, problems: this.services.problems },
        holders: () => this.holders.loaded,
        gpuLabels: async () => (inventory.usesNvidia ? sources.nvidia?.labels() : { labels: {}, warnings: [] }),
      },
      nodeName: nodeNameOf(this.startConfig),
      client: this.newKubeClient(),
      lock: () => locks.take("cluster", join(directories.runtime, "cluster")),
      onOffersChange: this.onOffersChange,
    });
    plugins.subscribeToKubelet(() => service.changed());
    return service;
  }

  private loadDra(): DraDrivers {
    const { DraDrivers } = require("./dra/drivers.ts") as typeof import("./dra/drivers.ts");
    const { kubelet, locks, plugins, tracker, activity } = this.core();
    const { directories } = this.startConfig;
    const drivers = new DraDrivers({
      ...this.services,
      node: nodeNameOf(this.startConfig),
      client: this.newKubeClient(),
      kubelet,
      cdiDirectory: directories.cdi,
      runtimeSocket: this.startConfig.kubelet.runtimeSocket,
      stateDirectoryOf: (name) => stateDirectoryOf(directories, name),
      lock: (name) => locks.take(name, join(directories.runtime, "dra")),
      lockedByOtherAgent: (name) => locks.lockedByOtherAgent(name),
      isKubeletUp: () => plugins.kubeletConnected,
      onClaimsChange: () => void tracker.readFiles(),
      onAllocate: activity.onAllocate,
      onRecovered: activity.onRecovered,
    });
    plugins.subscribeToKubelet(() => drivers.kubeletChanged());
    return drivers;
  }

  private loadHandlerServer(): HandlerRegistrationServer {
    const { HandlerRegistrationServer } =
      require("./sources/handlers/external/registration-server.ts") as typeof import("./sources/handlers/external/registration-server.ts");
    return new HandlerRegistrationServer({ ...this.services, directories: this.startConfig.directories });
  }

  private loadAkri(): AkriService {
    const { AkriService } = require("./akri/agent/service.ts") as typeof import("./akri/agent/service.ts");
    const { tracker, podResources, plugins, sources, locks, state, activity } = this.core();
    const { directories } = this.startConfig;
    const entry = { source: "akri", api: "device-plugin", registerEmpty: true } as const;
    return new AkriService({
      ...this.services,
      node: nodeNameOf(this.startConfig),
      client: this.newKubeClient(),
      stateDirectory: directories.state,
      runtimeDirectory: directories.runtime,
      devDirectory: directories.dev,
      sysDirectory: directories.sys,
      tracker,
      podResources,
      promptCheckpointWrite: () => plugins.resendList(),
      hardware: sources.hardware,
      externalHandlers: () => this.handlerServer.get().handlers,
      // No resource can be named "akri", and no socket goes with this lock.
      lock: () => locks.take("akri", join(directories.runtime, "akri")),
      onChange: (name, wanted) => state.set(name, wanted && { ...entry, route: wanted.route, wanted }),
      onDiscovery: (result) => activity.metrics.loaded?.akri.discovered(result),
    });
  }

  /** Clients share their credentials but not their rate limits, so that Akri's writes cannot delay a DRA prepare. */
  private newKubeClient(): KubeClient {
    const { KubeClient } = require("./kube/client.ts") as typeof import("./kube/client.ts");
    const { credentialsFrom } = require("./kube/credentials.ts") as typeof import("./kube/credentials.ts");
    this.credentials ??= credentialsFrom(() => this.kubeconfig);
    return new KubeClient(this.credentials, this.services.clock);
  }
}
