import { join } from "node:path";
import type { AkriService } from "./akri/agent/service.ts";
import { type Config, nodeNameOf, stateDirectoryOf, usesHandlers } from "./config/config.ts";
import { sourceOf } from "./config/resource-schema.ts";
import { pluginFace } from "./deviceplugin/face.ts";
import { Locks } from "./deviceplugin/locks.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import type { DraDrivers } from "./dra/drivers.ts";
import { Faces } from "./inventory/faces.ts";
import { Inventory } from "./inventory/inventory.ts";
import type { KubeClient } from "./kube/client.ts";
import type { Credentials } from "./kube/credentials.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { HeldDevices } from "./kubelet/held-devices.ts";
import { PodResources } from "./kubelet/pod-resources.ts";
import { deviceIdOf } from "./model/names.ts";
import { healthySlotIds } from "./model/resource.ts";
import { AgentSocket } from "./runtime/agent-socket.ts";
import type { Clock } from "./runtime/clock.ts";
import { cannot, messageOf } from "./runtime/errors.ts";
import type { FileWatcher, Watch } from "./runtime/file-watcher.ts";
import { lstat } from "./runtime/files.ts";
import type { Log } from "./runtime/log.ts";
import type { Problems } from "./runtime/problems.ts";
import type { HandlerRegistrationServer } from "./sources/handlers/external/registration-server.ts";
import { Sources } from "./sources/sources.ts";
import { type Entry, problemsOf, reportResource, stateOf } from "./status/assemble.ts";
import { answer } from "./status/control.ts";
import { HttpServer } from "./status/http.ts";
import { type AgentReport, isReady } from "./status/report.ts";
import { VERSION } from "./version.ts";

export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
}

/** Wires the parts together: sources feed the inventory, which feeds the device plugins and the DRA drivers. */
export class Agent {
  /** What `devplugd reload` does; it throws to report a bad config. */
  onReload?: () => void;

  private readonly kubelet: KubeletDirectories;
  private readonly podResources: PodResources;
  private readonly held: HeldDevices;
  private readonly presence: AgentSocket;
  private readonly locks: Locks;
  private readonly host: NodeHost;
  private readonly reconciler: Reconciler;
  private readonly sources: Sources;
  private readonly inventory: Inventory;
  private readonly http: HttpServer;
  private readonly faces: Faces;
  private credentials?: Credentials;
  private akri?: AkriService;
  private dra?: DraDrivers;
  private registrar?: HandlerRegistrationServer;
  private kubeconfig?: string;
  private presenceWatch?: Watch;

  private constructor(
    private readonly started: Config,
    private readonly services: Services,
  ) {
    const { directories } = started;
    this.kubelet = new KubeletDirectories(started.kubelet);
    this.podResources = new PodResources(this.kubelet);
    this.held = new HeldDevices(this.kubelet, this.podResources, (name) => this.dra?.heldIds(name) ?? []);
    this.presence = new AgentSocket(directories.runtime, (socket) =>
      answer(socket, { status: () => this.report(), reload: async () => this.onReload?.() ?? null }),
    );
    this.locks = new Locks(this.presence);
    this.host = new NodeHost({
      ...services,
      directories: this.kubelet,
      podResources: this.podResources,
      locks: this.locks,
      onAllocate: (resource, ids, error) => this.onAllocate(resource, ids, error),
    });
    this.reconciler = new Reconciler({
      ...services,
      host: this.host,
      onRecovered: (resource, outageMs) => this.http.metrics?.recovered(resource, outageMs),
      onKubeletChange: () => this.dra?.kubeletChanged(),
    });
    this.faces = new Faces({
      ...services,
      plugins: pluginFace(this.reconciler, this.held),
      loadDra: () => this.dra ?? this.loadDra(),
      hasPreparedClaims: (name) => ["", ".damaged"].some((ending) => lstat(this.claimsFileOf(name) + ending)),
    });
    this.sources = new Sources({ ...services, directories, handlers: () => this.loadRegistrar().handlers });
    this.inventory = new Inventory({
      ...services,
      directories,
      held: this.held,
      openSource: (spec, changed) => this.sources.open(spec, changed),
      conflictOver: (name) => this.locks.conflictOver(name),
      onChange: (name, resource) => this.faces.set(name, resource),
    });
    this.http = new HttpServer({
      ...services,
      report: () => this.report(),
      unready: () => this.entries().flatMap((one) => (isReady({ state: stateOf(one) }) ? [] : one.name)),
    });
  }

  static async start(config: Config, services: Services): Promise<Agent> {
    const agent = new Agent(config, services);
    try {
      await agent.moveIn();
    } catch (error) {
      await agent.stop();
      throw error;
    }
    agent.configure(config);
    return agent;
  }

  configure(config: Config): void {
    const fixed = (["kubelet", "directories", "nodeName"] as const).filter(
      (key) => !Bun.deepEquals(config[key], this.started[key]),
    );
    this.services.problems.set(
      "restart",
      undefined,
      fixed.map((key) => `the change to "${key}" takes effect at the next restart`),
    );
    this.kubeconfig = config.kubeconfig;
    // Before any scan, which has to know the devices that claims hold.
    if (!this.dra && config.resources.some(({ api }) => api === "dra")) this.loadDra();
    if (this.registrar || usesHandlers(config)) this.loadRegistrar().configure(config);
    this.inventory.configure(config.resources);
    this.http.listenOn(config.listen);

    const { akri, registration: route, resources } = config;
    if (akri) this.akri ??= this.loadAkri();
    this.akri?.configure(akri && { ...akri, route, reserved: resources.map(({ name }) => name) });
  }

  /** What a starting kubelet would miss: resources not yet scanned, and devices that pods held. */
  awaited(): string[] {
    const local = this.inventory.list().flatMap(({ spec: { name }, resource }) => {
      if (!resource) return [name];
      const healthy = new Set(healthySlotIds(resource).map(deviceIdOf));
      return [...this.held.atLastCheckpoint(name).difference(healthy)].map((id) => `${name} ${id}`);
    });
    return [...local, ...(this.akri?.awaited() ?? [])];
  }

  async report(): Promise<AgentReport> {
    const [holdings, podResourcesError] = await this.podResources.holdings().then(
      (found) => [found, undefined] as const,
      (error: unknown) => [[], messageOf(error)] as const,
    );
    const { socket, podResourcesSocket } = this.kubelet;
    const { problems, clock } = this.services;
    return {
      pid: process.pid,
      version: VERSION,
      kubelet: { connected: this.reconciler.kubeletConnected, socket, podResourcesSocket, podResourcesError },
      problems: problemsOf(problems, undefined),
      resources: this.entries().map((entry) => reportResource(entry, holdings, problems, clock.now())),
      akri: this.akri?.configurations(),
    };
  }

  async stop(): Promise<void> {
    this.presenceWatch?.close();
    this.inventory.stop();
    const parts = [this.faces, this.akri, this.dra, this.registrar, this.reconciler, this.http];
    await Promise.all(parts.map((part) => part?.stop()));
    // Last, since the locks on the resources stand for as long as this does.
    this.presence.close();
  }

  /** Akri's code, and with it the Kubernetes client, costs nothing until now. */
  private loadAkri(): AkriService {
    const { AkriService } = require("./akri/agent/service.ts") as typeof import("./akri/agent/service.ts");
    const { directories } = this.started;
    return new AkriService({
      ...this.services,
      node: nodeNameOf(this.started),
      client: this.newKubeClient(),
      stateDirectory: directories.state,
      devDirectory: directories.dev,
      sysDirectory: directories.sys,
      kubelet: this.kubelet,
      podResources: this.podResources,
      hardware: this.sources.hardware,
      externalHandlers: () => this.loadRegistrar().handlers,
      // No resource can have this name, and there is no socket to go with it.
      lock: () => this.locks.take("akri", join(directories.runtime, "akri")),
      onChange: (name, resource) => this.faces.set(name, resource),
      onDiscovery: (result) => this.http.metrics?.akri.discovered(result),
    });
  }

  private loadRegistrar(): HandlerRegistrationServer {
    const { HandlerRegistrationServer } =
      require("./sources/handlers/external/registration-server.ts") as typeof import("./sources/handlers/external/registration-server.ts");
    this.registrar ??= new HandlerRegistrationServer({ ...this.services, directories: this.started.directories });
    return this.registrar;
  }

  private loadDra(): DraDrivers {
    const { DraDrivers } = require("./dra/drivers.ts") as typeof import("./dra/drivers.ts");
    const { directories, kubelet } = this.started;
    this.dra = new DraDrivers({
      ...this.services,
      node: nodeNameOf(this.started),
      kubelet: this.kubelet,
      cdiDirectory: directories.cdi,
      runtimeSocket: kubelet.runtimeSocket,
      client: this.newKubeClient(),
      storePathOf: (name) => this.claimsFileOf(name),
      lock: (name) => this.locks.take(name, join(directories.runtime, "dra")),
      isKubeletUp: () => this.reconciler.kubeletConnected,
      onClaimsChange: (name) => this.faces.refresh(name),
      onAllocate: (name, ids, error) => this.onAllocate(name, ids, error),
      onRecovered: (name, outageMs) => this.http.metrics?.recovered(name, outageMs),
    });
    return this.dra;
  }

  /** Clients share their credentials but not their rate limits, so that Akri's writes cannot delay a DRA prepare. */
  private newKubeClient(): KubeClient {
    const { KubeClient } = require("./kube/client.ts") as typeof import("./kube/client.ts");
    const { credentialsFrom } = require("./kube/credentials.ts") as typeof import("./kube/credentials.ts");
    this.credentials ??= credentialsFrom(() => this.kubeconfig);
    return new KubeClient(this.credentials, this.services.clock);
  }

  private claimsFileOf(resource: string): string {
    return join(stateDirectoryOf(this.started.directories, resource), "claims.json");
  }

  private entries(): Entry[] {
    const local = this.inventory.list().map(({ spec, resource, method }) => {
      const { name, api, registration: route, registerEmpty } = spec;
      return { name, api, route, source: sourceOf(spec), method, resource, registerEmpty };
    });
    const akri = (this.akri?.resources() ?? []).map((resource) => {
      const { name, route } = resource;
      return { name, api: "device-plugin" as const, route, source: "akri", resource, registerEmpty: true };
    });
    return [...local, ...akri].map((entry) => {
      const offered = this.faces.offered(entry.name);
      const api = offered?.api ?? entry.api;
      const claims = api === "dra" ? (this.dra?.claims(entry.name) ?? []) : undefined;
      return { ...entry, api, claims, resource: offered ?? entry.resource, standing: this.faces.standing(entry.name) };
    });
  }

  private async moveIn(): Promise<void> {
    const { files, log, problems } = this.services;
    const { resources, akri } = this.started;
    if (!akri) await this.locks.refuseIfAllTaken(resources.map(({ name }) => name));
    await this.presence.announce();
    await this.host.sweep().catch((error: unknown) => log("warn", cannot("sweep old sockets", error).message));
    this.presenceWatch = files.watch(() => {
      this.presence.announce().then(
        () => problems.set("presence", undefined, []),
        (error: unknown) => problems.set("presence", undefined, [messageOf(error)]),
      );
    });
  }

  private onAllocate(resource: string, ids: readonly string[], error: string | undefined): void {
    const { log, problems } = this.services;
    if (error === undefined) log("debug", "allocated", { resource, ids: ids.join() });
    problems.set("allocate", resource, error === undefined ? [] : [`refused an allocation: ${error}`]);
    this.http.metrics?.allocated(resource, error === undefined);
  }
}
