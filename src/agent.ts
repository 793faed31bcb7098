import type { Socket } from "node:net";
import { join } from "node:path";
import type { AkriService } from "./akri/agent/service.ts";
import { AllocationTracker } from "./allocations/tracker.ts";
import type { ClusterService } from "./cluster/service.ts";
import { type Config, nodeNameOf, stateDirectoryOf, usesHandlers } from "./config/config.ts";
import { Locks } from "./deviceplugin/locks.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import type { DraDrivers } from "./dra/drivers.ts";
import type { CdiReplies } from "./inventory/cdi-replies.ts";
import { Inventory } from "./inventory/inventory.ts";
import type { KubeClient } from "./kube/client.ts";
import type { Credentials } from "./kube/credentials.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { PodResources } from "./kubelet/pod-resources.ts";
import { shortHash } from "./model/names.ts";
import type { Holders } from "./replug/holders.ts";
import { AgentSocket } from "./runtime/agent-socket.ts";
import type { Clock } from "./runtime/clock.ts";
import { cannot, messageOf } from "./runtime/errors.ts";
import type { FileWatcher, Watch } from "./runtime/file-watcher.ts";
import { Lazy } from "./runtime/lazy.ts";
import type { Log } from "./runtime/log.ts";
import { flushWrites } from "./runtime/ordered-files.ts";
import type { Problems } from "./runtime/problems.ts";
import { Semaphore } from "./runtime/semaphore.ts";
import type { HandlerRegistrationServer } from "./sources/handlers/external/registration-server.ts";
import { Sources } from "./sources/sources.ts";
import { ApiSwitch } from "./state/api-switch.ts";
import { missingForPods, unscannedResources } from "./state/boot.ts";
import { LeftoverClaims } from "./state/leftover-claims.ts";
import { NodeState } from "./state/node-state.ts";
import { Activity } from "./status/activity.ts";
import { serveControlConnection } from "./status/control.ts";
import { HttpServer } from "./status/http.ts";
import type { AgentReport } from "./status/report.ts";
import {
  type ReportInputs,
  reportAgentProblems,
  reportResources,
  unreadyResources,
} from "./status/resource-reports.ts";
import { VERSION } from "./version.ts";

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

/** Resolves when the previous agent has let go. `unscanned` lists the resources that this one could not offer yet. */
export type Standby = (unscanned: () => string[]) => Promise<void>;

/**
 * Wires the agent together. The inventory and Akri write resources to NodeState, which checks them against the
 * allocation tracker. ApiSwitch passes them on to the device plugin or DRA backend, which serves kubelet.
 */
export class Agent {
  /** What `devplugd reload` does. It throws to report a bad config. */
  onReload?: () => Promise<void>;

  private readonly kubelet: KubeletDirectories;
  private readonly podResources: PodResources;
  private readonly socket: AgentSocket;
  private readonly locks: Locks;
  private readonly activity: Activity;
  private readonly host: NodeHost;
  private readonly plugins: Reconciler;
  private readonly tracker: AllocationTracker;
  private readonly dra: Lazy<DraDrivers>;
  private readonly state: NodeState;
  private readonly apiSwitch: ApiSwitch;
  private readonly handlerServer: Lazy<HandlerRegistrationServer>;
  private readonly sources: Sources;
  private readonly inventory: Inventory;
  private readonly cdiReplies: Lazy<CdiReplies>;
  private readonly holders: Lazy<Holders>;
  private readonly akri: Lazy<AkriService>;
  private readonly cluster: Lazy<ClusterService>;
  private readonly configuring = new Semaphore(1);
  private config: Config;
  private readonly reportInputs: ReportInputs;
  private readonly http: HttpServer;
  private readonly leftoverClaims: LeftoverClaims;
  private credentials?: Credentials;
  private kubeconfig?: string;
  private socketWatch?: Watch;
  private isConfigured = false;
  private isStandingBy = false;
  private isStopping = false;

  /** Each part uses only those above it. */
  private constructor(
    private readonly startConfig: Config,
    private readonly services: Services,
  ) {
    const { directories } = startConfig;
    this.config = startConfig;
    const common = { ...services, directories };
    this.kubelet = new KubeletDirectories(startConfig.kubelet);
    this.podResources = new PodResources(this.kubelet);
    this.socket = new AgentSocket(directories.runtime);
    this.locks = new Locks(this.socket);
    this.activity = new Activity(services);
    const { kubelet, podResources, locks, activity } = this;
    const lockedByOtherAgent = (name: string): Promise<string | undefined> => locks.lockedByOtherAgent(name);

    // The two backends, and who holds what through them.
    this.host = new NodeHost({
      ...services,
      directories: kubelet,
      runtimeDirectory: directories.runtime,
      podResources,
      locks,
      onAllocate: activity.onAllocate,
    });
    this.plugins = new Reconciler({
      ...services,
      host: this.host,
      heldResources: () =>
        this.tracker
          .all()
          .flatMap(({ resource, api }) => (api === "device-plugin" && this.state.get(resource) ? resource : [])),
      onRecovered: activity.onRecovered,
    });
    const promptCheckpointWrite = (): void => this.plugins.resendList();
    this.tracker = new AllocationTracker({
      ...common,
      kubelet,
      podResources,
      lockedByOtherAgent,
      promptCheckpointWrite,
    });
    this.dra = new Lazy(() => this.loadDra());
    const { plugins, tracker, dra } = this;

    // The node's resources, and their way to the backends.
    this.state = new NodeState(tracker, services);
    const { state } = this;
    this.apiSwitch = new ApiSwitch({ ...services, state, tracker, plugins, dra });
    this.leftoverClaims = new LeftoverClaims({ ...services, state, tracker, dra });

    // The writers of NodeState.
    this.handlerServer = new Lazy(() => this.loadHandlerServer());
    this.sources = new Sources({ ...common, handlers: () => this.handlerServer.get().handlers });
    this.cdiReplies = new Lazy(() => this.loadCdiReplies());
    const cdiReplies = (): CdiReplies => this.cdiReplies.get();
    const isStandingBy = (): boolean => this.isStandingBy;
    this.inventory = new Inventory({
      ...common,
      state,
      tracker,
      lockedByOtherAgent,
      isStandingBy,
      cdiReplies,
      sources: this.sources,
    });
    this.akri = new Lazy(() => this.loadAkri());

    // The readers of NodeState.
    this.holders = new Lazy(() => this.loadHolders());
    tracker.subscribe(() => this.followHolders());
    this.cluster = new Lazy(() => this.loadCluster());
    this.reportInputs = { ...services, state, tracker, apiSwitch: this.apiSwitch };
    const unready = (): string[] => unreadyResources(this.reportInputs);
    this.http = new HttpServer({ ...services, metrics: activity.metrics, unready, report: () => this.report() });
  }

  /** With `standby`, the agent first loads and scans beside the one that it replaces. */
  static async start(config: Config, services: Services, standby?: Standby): Promise<Agent> {
    const agent = new Agent(config, services);
    try {
      if (standby) await agent.standBy(standby);
      await agent.acquireNode();
    } catch (error) {
      await agent.stop();
      throw error;
    }
    await agent.configure(config);
    if (standby) await agent.takeOver();
    return agent;
  }

  configure(config: Config): Promise<void> {
    this.config = config;
    return this.configuring.run(() => this.applyConfig());
  }

  private async applyConfig(): Promise<void> {
    const config = await this.withOffers(this.config);
    // A pod that was admitted a moment ago must be known before its resource is renamed.
    await this.tracker.readFiles();
    if (this.isStopping) return;
    const { akri, registration: route, resources } = config;
    const fixed = (["kubelet", "directories", "nodeName"] as const)
      .filter((key) => !Bun.deepEquals(config[key], this.startConfig[key]))
      .map((key) => `the change to "${key}" takes effect at the next restart`);
    this.services.problems.set("restart", undefined, fixed);
    const usesDra = resources.some(({ api }) => api === "dra");
    // An edit that removes Akri, DRA or `cluster` along with the kubeconfig keeps the old one, to clean up the cluster's objects.
    if (config.kubeconfig || akri || usesDra || config.cluster) this.kubeconfig = config.kubeconfig;

    // Loaded ahead of the first scan, so that its check of the container runtime runs meanwhile.
    if (usesDra) this.dra.get();
    if (usesHandlers(config)) this.handlerServer.get();
    this.handlerServer.loaded?.configure(config);
    this.inventory.configure(resources);
    if (akri) this.akri.get();
    this.akri.loaded?.configure(akri && { ...akri, route, configuredNames: resources.map(({ name }) => name) });
    this.cluster.loaded?.configure(config);
    this.http.listenOn(config.listen);
    if (!this.services.isVendorMode) this.leftoverClaims.checkSoon();
    this.isConfigured = true;
    this.followHolders();
  }

  private async withOffers(config: Config): Promise<Config> {
    if (!config.cluster) return config;
    return { ...config, resources: [...config.resources, ...(await this.cluster.get().offeredResources(config))] };
  }

  /** What pods would miss if kubelet started now. */
  async missingDevices(): Promise<string[]> {
    await this.plugins.warmUp();
    if (!this.isConfigured) return ["the agent's start"];
    return [...missingForPods(this.reportInputs), ...(this.akri.loaded?.missingDevices() ?? [])];
  }

  unscannedResources(): string[] {
    return unscannedResources(this.reportInputs);
  }

  async report(): Promise<AgentReport> {
    await this.tracker.refresh();
    const { socket, podResourcesSocket } = this.kubelet;
    const containers = await this.holders.loaded?.troubles();
    const connected = this.plugins.kubeletConnected;
    return {
      pid: process.pid,
      version: VERSION,
      kubelet: { connected, socket, podResourcesSocket, podResourcesError: this.tracker.podListError },
      problems: reportAgentProblems(this.reportInputs),
      resources: reportResources(this.reportInputs),
      containers: containers ?? [],
      akri: this.akri.loaded?.configurations(),
    };
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    for (const part of [this.socketWatch, this.leftoverClaims, this.holders.loaded, this.inventory, this.state])
      part?.close();
    const lazy = [this.cluster, this.akri, this.dra, this.handlerServer, this.cdiReplies].map(({ loaded }) => loaded);
    const stopped = [this.apiSwitch, ...lazy, this.plugins, this.http].map((part) => part?.stop());
    await Promise.all([this.tracker.close(), ...stopped]);
    await flushWrites();
    this.activity.close();
    // Last, because the locks on the resources are valid for as long as this socket answers.
    this.socket.close();
  }

  /** Does all of the start that needs no lock, so that little is left for the time in which kubelet has no devices. */
  private async standBy(standby: Standby): Promise<void> {
    const { resources, akri } = await this.withOffers(this.startConfig);
    this.isStandingBy = true;
    await this.tracker.refresh();
    if (resources.some(({ api }) => api === "dra")) this.dra.get();
    if (akri) this.akri.get();
    this.inventory.configure(resources);
    await Promise.allSettled([this.host.warmUp(), this.host.kubeletView()]);
    await standby(() => this.inventory.unscanned());
  }

  private takeOver(): Promise<void> {
    this.isStandingBy = false;
    return this.inventory.takeOver();
  }

  /** Opens the socket that makes this agent's locks valid, and removes the sockets of crashed agents. */
  private async acquireNode(): Promise<void> {
    const { files, log, problems } = this.services;
    const { resources, akri, cluster } = this.startConfig;
    if (!akri && !cluster) await this.locks.refuseIfAllTaken(resources.map(({ name }) => name));
    const onConnection = (socket: Socket): void =>
      serveControlConnection(socket, {
        status: () => this.report(),
        reload: async () => (await this.onReload?.()) ?? null,
        missing: () => this.missingDevices(),
        leave: async () =>
          (await Promise.all([this.akri, this.cluster].map(({ loaded }) => loaded?.leave() ?? true))).every(Boolean),
      });
    await this.socket.listen(onConnection);
    await this.host.sweep().catch((error: unknown) => log("warn", cannot("sweep old sockets", error).message));
    // This watch names no file, so it runs only on the slow poll. It restores the socket if that was deleted.
    this.socketWatch = files.watch(() => {
      this.socket.listen(onConnection).then(
        () => problems.set("presence", undefined, []),
        (error: unknown) => problems.set("presence", undefined, [messageOf(error)]),
      );
    });
  }

  /** Starts the parts that keep running and restarting containers on their devices, once there are any. */
  private followHolders(): void {
    if (!this.isConfigured || this.isStopping || this.holders.loaded || this.tracker.all().length === 0) return;
    this.cdiReplies.get();
    this.holders.get();
  }

  // The code of the parts below, and with it the Kubernetes client, is loaded only on a node that uses them.

  private loadCdiReplies(): CdiReplies {
    const { CdiReplies } = require("./inventory/cdi-replies.ts") as typeof import("./inventory/cdi-replies.ts");
    const {
      state,
      tracker,
      startConfig: { directories, kubelet },
    } = this;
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
    const { state, tracker, kubelet, startConfig } = this;
    const client = new Lazy(() => this.newKubeClient());
    // Agents on one node differ in their command line or their config.
    const name = shortHash(JSON.stringify([process.argv.slice(2), process.env.DEVPLUGD_CONFIG]));
    return new Holders({
      ...{ ...this.services, state, tracker, kubelet },
      directories: startConfig.directories,
      grantsFile: join(startConfig.directories.runtime, "grants", `${name}.json`),
      runtimeSocket: startConfig.kubelet.runtimeSocket,
      kubeClient: () => client.get(),
      onChange: () => this.cluster.loaded?.changed(),
    });
  }

  private loadCluster(): ClusterService {
    const { ClusterService } = require("./cluster/service.ts") as typeof import("./cluster/service.ts");
    const { state, tracker, apiSwitch, inventory, services, startConfig } = this;
    const { directories } = startConfig;
    const service = new ClusterService({
      ...services,
      directories,
      node: { state, tracker, apiSwitch, inventory, problems: services.problems, holders: () => this.holders.loaded },
      nodeName: nodeNameOf(startConfig),
      client: this.newKubeClient(),
      lock: () => this.locks.take("cluster", join(directories.runtime, "cluster")),
      onOffersChange: () =>
        void this.configure(this.config).catch((error: unknown) => services.log("error", messageOf(error))),
    });
    this.plugins.subscribeToKubelet(() => service.changed());
    return service;
  }

  private loadDra(): DraDrivers {
    const { DraDrivers } = require("./dra/drivers.ts") as typeof import("./dra/drivers.ts");
    const { directories, kubelet } = this.startConfig;
    const drivers = new DraDrivers({
      ...this.services,
      node: nodeNameOf(this.startConfig),
      client: this.newKubeClient(),
      kubelet: this.kubelet,
      cdiDirectory: directories.cdi,
      runtimeSocket: kubelet.runtimeSocket,
      stateDirectoryOf: (name) => stateDirectoryOf(directories, name),
      lock: (name) => this.locks.take(name, join(directories.runtime, "dra")),
      lockedByOtherAgent: (name) => this.locks.lockedByOtherAgent(name),
      isKubeletUp: () => this.plugins.kubeletConnected,
      onClaimsChange: () => void this.tracker.readFiles(),
      onAllocate: this.activity.onAllocate,
      onRecovered: this.activity.onRecovered,
    });
    this.plugins.subscribeToKubelet(() => drivers.kubeletChanged());
    return drivers;
  }

  private loadHandlerServer(): HandlerRegistrationServer {
    const { HandlerRegistrationServer } =
      require("./sources/handlers/external/registration-server.ts") as typeof import("./sources/handlers/external/registration-server.ts");
    return new HandlerRegistrationServer({ ...this.services, directories: this.startConfig.directories });
  }

  private loadAkri(): AkriService {
    const { AkriService } = require("./akri/agent/service.ts") as typeof import("./akri/agent/service.ts");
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
      tracker: this.tracker,
      podResources: this.podResources,
      promptCheckpointWrite: () => this.plugins.resendList(),
      hardware: this.sources.hardware,
      externalHandlers: () => this.handlerServer.get().handlers,
      // No resource can be named "akri", and no socket goes with this lock.
      lock: () => this.locks.take("akri", join(directories.runtime, "akri")),
      onChange: (name, wanted) => this.state.set(name, wanted && { ...entry, route: wanted.route, wanted }),
      onDiscovery: (result) => this.activity.metrics.loaded?.akri.discovered(result),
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
