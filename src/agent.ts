import type { Socket } from "node:net";
import { AllocationTracker } from "./allocations/tracker.ts";
import { type Config, usesHandlers } from "./config/config.ts";
import { Locks } from "./deviceplugin/locks.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import { Features, type Services } from "./features.ts";
import { Inventory } from "./inventory/inventory.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { PodResources } from "./kubelet/pod-resources.ts";
import { AgentSocket } from "./runtime/agent-socket.ts";
import { cannot, messageOf } from "./runtime/errors.ts";
import type { Watch } from "./runtime/file-watcher.ts";
import { flushWrites } from "./runtime/ordered-files.ts";
import { Semaphore } from "./runtime/semaphore.ts";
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

/** Resolves when the previous agent has let go. `unscanned` lists the resources that this one could not offer yet. */
export type Standby = (unscanned: () => string[]) => Promise<void>;

/**
 * Wires the agent together. The inventory and Akri write resources to NodeState, which checks them against the
 * allocation tracker. ApiSwitch passes them on to the device plugin or DRA backend, which serves kubelet.
 */
export class Agent {
  /** What `devplugd reload` does. It throws to report a bad config. */
  onReload?: () => Promise<void>;

  private readonly features: Features;
  private readonly kubelet: KubeletDirectories;
  private readonly podResources: PodResources;
  private readonly socket: AgentSocket;
  private readonly locks: Locks;
  private readonly activity: Activity;
  private readonly host: NodeHost;
  private readonly plugins: Reconciler;
  private readonly tracker: AllocationTracker;
  private readonly state: NodeState;
  private readonly apiSwitch: ApiSwitch;
  private readonly sources: Sources;
  private readonly inventory: Inventory;
  private readonly configuring = new Semaphore(1);
  private config: Config;
  private readonly reportInputs: ReportInputs;
  private readonly http: HttpServer;
  private readonly leftoverClaims: LeftoverClaims;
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
    const reconfigure = (): void =>
      void this.configure(this.config).catch((error: unknown) => services.log("error", messageOf(error)));
    this.features = new Features(startConfig, services, () => core, reconfigure);
    const { dra, handlerServer, cdiReplies, cluster } = this.features;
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
    const { plugins, tracker } = this;

    // The node's resources, and their way to the backends.
    this.state = new NodeState(tracker, services);
    const { state } = this;
    this.apiSwitch = new ApiSwitch({ ...services, state, tracker, plugins, dra });
    this.leftoverClaims = new LeftoverClaims({ ...services, state, tracker, dra });

    // The writers of NodeState.
    this.sources = new Sources({
      ...common,
      handlers: () => handlerServer.get().handlers,
      onLabelsChange: () => cluster.loaded?.gpuLabelsChanged(),
    });
    const isStandingBy = (): boolean => this.isStandingBy;
    this.inventory = new Inventory({
      ...common,
      state,
      tracker,
      lockedByOtherAgent,
      isStandingBy,
      cdiReplies: () => cdiReplies.get(),
      sources: this.sources,
    });
    const { apiSwitch, sources, inventory } = this;
    const core = { kubelet, podResources, locks, activity, plugins, tracker, state, apiSwitch, sources, inventory };

    // The readers of NodeState.
    tracker.subscribe(() => this.followHolders());
    this.reportInputs = { ...services, state, tracker, apiSwitch };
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
    if (config.kubeconfig || akri || usesDra || config.cluster) this.features.kubeconfig = config.kubeconfig;

    // Loaded ahead of the first scan, so that its check of the container runtime runs meanwhile.
    if (usesDra) this.features.dra.get();
    if (usesHandlers(config)) this.features.handlerServer.get();
    this.features.handlerServer.loaded?.configure(config);
    this.inventory.configure(resources);
    if (akri) this.features.akri.get();
    this.features.akri.loaded?.configure(
      akri && { ...akri, route, configuredNames: resources.map(({ name }) => name) },
    );
    this.features.cluster.loaded?.configure(config);
    this.http.listenOn(config.listen);
    if (!this.services.isVendorMode) this.leftoverClaims.checkSoon();
    this.isConfigured = true;
    this.followHolders();
  }

  private async withOffers(config: Config): Promise<Config> {
    if (!config.cluster) return config;
    return {
      ...config,
      resources: [...config.resources, ...(await this.features.cluster.get().offeredResources(config))],
    };
  }

  /** What pods would miss if kubelet started now. */
  async missingDevices(): Promise<string[]> {
    await this.plugins.warmUp();
    if (!this.isConfigured) return ["the agent's start"];
    return [...missingForPods(this.reportInputs), ...(this.features.akri.loaded?.missingDevices() ?? [])];
  }

  unscannedResources(): string[] {
    return unscannedResources(this.reportInputs);
  }

  async report(): Promise<AgentReport> {
    await this.tracker.refresh();
    const { socket, podResourcesSocket } = this.kubelet;
    const containers = await this.features.holders.loaded?.troubles();
    const connected = this.plugins.kubeletConnected;
    return {
      pid: process.pid,
      version: VERSION,
      kubelet: { connected, socket, podResourcesSocket, podResourcesError: this.tracker.podListError },
      problems: reportAgentProblems(this.reportInputs),
      resources: reportResources(this.reportInputs),
      containers: containers ?? [],
      akri: this.features.akri.loaded?.configurations(),
    };
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    for (const part of [this.socketWatch, this.leftoverClaims, this.inventory, this.state]) part?.close();
    const { holders, cluster, akri, dra, handlerServer, cdiReplies } = this.features;
    const lazy = [holders, cluster, akri, dra, handlerServer, cdiReplies].map(({ loaded }) => loaded);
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
    if (resources.some(({ api }) => api === "dra")) this.features.dra.get();
    if (akri) this.features.akri.get();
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
        gpus: async () => (await this.sources.nvidia?.use()) ?? [],
        leave: async () =>
          (
            await Promise.all([this.features.akri, this.features.cluster].map(({ loaded }) => loaded?.leave() ?? true))
          ).every(Boolean),
      });
    await this.socket.listen(onConnection);
    await this.host.sweep().catch((error: unknown) => log("warn", cannot("remove old sockets", error).message));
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
    if (!this.isConfigured || this.isStopping || this.features.holders.loaded || this.tracker.all().length === 0)
      return;
    this.features.cdiReplies.get();
    this.features.holders.get();
  }
}
