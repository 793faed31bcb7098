import { join } from "node:path";
import type { AkriService } from "./akri/agent/service.ts";
import { type Config, nodeNameOf } from "./config/config.ts";
import { sourceOf } from "./config/resource-schema.ts";
import { Claims } from "./deviceplugin/claims.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import { Inventory } from "./inventory/inventory.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { HeldDevices } from "./kubelet/held-devices.ts";
import { type Holding, PodResources } from "./kubelet/pod-resources.ts";
import { deviceIdOf } from "./model/names.ts";
import { healthySlotIds, type Resource } from "./model/resource.ts";
import type { Clock } from "./runtime/clock.ts";
import { cannot, messageOf } from "./runtime/errors.ts";
import type { FileWatcher, Watch } from "./runtime/file-watcher.ts";
import type { Log } from "./runtime/log.ts";
import { Presence } from "./runtime/presence.ts";
import type { Problems } from "./runtime/problems.ts";
import { Sources } from "./sources/sources.ts";
import { answer } from "./status/control.ts";
import { HttpServer } from "./status/http.ts";
import { type AgentReport, isReady, type ProblemReport, type ResourceReport, reportDevices } from "./status/report.ts";
import { VERSION } from "./version.ts";

/** How long a predecessor that is on its way out is waited for. */
const HANDOVER_MS = 1000;
const HANDOVER_POLL_MS = 10;

export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
  readonly files: FileWatcher;
}

/** A resource that the agent has, or is about to. */
interface Entry extends Pick<ResourceReport, "name" | "route" | "source" | "method"> {
  readonly resource?: Resource;
  readonly registerEmpty: boolean;
}

/** Wires the parts together: sources feed the inventory, which feeds the reconciler, which faces kubelet. */
export class Agent {
  /** What `devplugd reload` does; it throws to report a bad config. */
  onReload?: () => void;

  private readonly kubelet: KubeletDirectories;
  private readonly podResources: PodResources;
  private readonly held: HeldDevices;
  private readonly presence: Presence;
  private readonly claims: Claims;
  private readonly host: NodeHost;
  private readonly reconciler: Reconciler;
  private readonly sources: Sources;
  private readonly inventory: Inventory;
  private readonly http: HttpServer;
  private akri?: AkriService;
  private presenceWatch?: Watch;

  private constructor(
    private readonly started: Config,
    private readonly services: Services,
  ) {
    const { directories } = started;
    this.kubelet = new KubeletDirectories(started.kubelet);
    this.podResources = new PodResources(this.kubelet);
    this.held = new HeldDevices(this.kubelet, this.podResources);
    this.presence = new Presence(directories.runtime, (socket) =>
      answer(socket, { status: () => this.report(), reload: async () => this.onReload?.() ?? null }),
    );
    this.claims = new Claims(this.presence);
    this.host = new NodeHost({
      ...services,
      directories: this.kubelet,
      podResources: this.podResources,
      claims: this.claims,
      onAllocate: (resource, ids, error) => this.onAllocate(resource, ids, error),
    });
    this.reconciler = new Reconciler({
      ...services,
      host: this.host,
      onRecovered: (resource, outageMs) => this.http.metrics?.recovered(resource, outageMs),
    });
    this.sources = new Sources({ ...services, directories });
    this.inventory = new Inventory({
      ...services,
      directories,
      held: this.held,
      openSource: (spec, changed) => this.sources.open(spec, changed),
      conflictOver: (name) => this.claims.conflictOver(name),
      onChange: (name, resource) => this.publish(name, resource),
    });
    this.http = new HttpServer({
      ...services,
      report: () => this.report(),
      unready: () => this.entries().flatMap((one) => (isReady({ state: this.stateOf(one) }) ? [] : one.name)),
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
    this.inventory.configure(config.resources);
    this.http.listenOn(config.listen);

    const { akri, kubeconfig, registration: route, resources } = config;
    if (akri) this.akri ??= this.loadAkri();
    this.akri?.configure(akri && { ...akri, kubeconfig, route, reserved: resources.map(({ name }) => name) });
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
    return {
      pid: process.pid,
      version: VERSION,
      kubelet: { connected: this.reconciler.kubeletConnected, socket, podResourcesSocket, podResourcesError },
      problems: this.problemsOf(undefined),
      resources: this.entries().map((entry) => this.reportResource(entry, holdings)),
      akri: this.akri?.configurations(),
    };
  }

  async stop(): Promise<void> {
    this.presenceWatch?.close();
    this.inventory.stop();
    await Promise.all([this.akri?.stop(), this.reconciler.stop(), this.http.stop()]);
    // Last, since the locks on the resources stand for as long as this does.
    this.presence.close();
  }

  /** Akri's code, and with it the Kubernetes client, costs nothing until now. */
  private loadAkri(): AkriService {
    const { AkriService } = require("./akri/agent/service.ts") as typeof import("./akri/agent/service.ts");
    const { openAkriSearch } =
      require("./sources/hardware/akri-search.ts") as typeof import("./sources/hardware/akri-search.ts");
    const { directories } = this.started;
    return new AkriService({
      ...this.services,
      node: nodeNameOf(this.started),
      stateDirectory: directories.state,
      devDirectory: directories.dev,
      kubelet: this.kubelet,
      podResources: this.podResources,
      openUdevSearch: (rules, changed) => openAkriSearch(this.sources.hardware, rules, changed),
      // No resource can have this name, and there is no socket to go with it.
      lock: () => this.claims.take("akri", join(directories.runtime, "akri")),
      onChange: (name, resource) => this.publish(name, resource),
      onDiscovery: (result) => this.http.metrics?.akri.discovered(result),
    });
  }

  private publish(name: string, resource: Resource | undefined): void {
    if (resource) this.reconciler.offer(resource);
    else this.reconciler.withdraw(name);
  }

  private entries(): Entry[] {
    const local = this.inventory.list().map(({ spec, resource, method }): Entry => {
      const { name, registration: route, registerEmpty } = spec;
      return { name, route, source: sourceOf(spec), method, resource, registerEmpty };
    });
    const akri = (this.akri?.resources() ?? []).map(
      (resource): Entry => ({
        name: resource.name,
        route: resource.route,
        source: "akri",
        resource,
        registerEmpty: true,
      }),
    );
    return [...local, ...akri];
  }

  private async moveIn(): Promise<void> {
    const { files, log, problems } = this.services;
    await this.refuseIfRedundant();
    await this.presence.announce();
    await this.host.sweep().catch((error: unknown) => log("warn", cannot("sweep old sockets", error).message));
    this.presenceWatch = files.watch(() => {
      this.presence.announce().then(
        () => problems.set("presence", undefined, []),
        (error: unknown) => problems.set("presence", undefined, [messageOf(error)]),
      );
    });
  }

  /** An agent with nothing of its own to serve is a mistake. One that shares only some names serves the rest. */
  private async refuseIfRedundant(): Promise<void> {
    const { resources, akri } = this.started;
    for (let waitedMs = 0; resources.length > 0 && !akri; waitedMs += HANDOVER_POLL_MS) {
      const conflicts: string[] = [];
      for (const { name } of resources) {
        const conflict = await this.claims.conflictOver(name);
        if (conflict === undefined) return;
        conflicts.push(`${name} is ${conflict}`);
      }
      if (waitedMs >= HANDOVER_MS) throw new Error(`${conflicts.join("\n")}\nStop that one first.`);
      await Bun.sleep(HANDOVER_POLL_MS);
    }
  }

  private onAllocate(resource: string, ids: readonly string[], error: string | undefined): void {
    const { log, problems } = this.services;
    if (error === undefined) log("debug", "allocated", { resource, ids: ids.join() });
    problems.set("allocate", resource, error === undefined ? [] : [`refused an allocation: ${error}`]);
    this.http.metrics?.allocated(resource, error === undefined);
  }

  private stateOf({ name, resource, registerEmpty }: Entry): ResourceReport["state"] {
    if (!resource) return "scanning";
    if (resource.devices.length === 0 && !registerEmpty) return "idle";
    return this.reconciler.standing(name).registered ? "registered" : "unregistered";
  }

  private reportResource(entry: Entry, holdings: readonly Holding[]): ResourceReport {
    const { name, route, source, method, resource } = entry;
    const { since, socket, backoffMs } = this.reconciler.standing(name);
    return {
      name,
      state: this.stateOf(entry),
      since: since === undefined ? undefined : wallTime(this.services.clock.now() - since),
      route,
      source,
      method,
      socket,
      backoffSeconds: backoffMs / 1000,
      problems: this.problemsOf(name),
      devices: resource ? reportDevices(resource, holdings) : [],
    };
  }

  private problemsOf(resource: string | undefined): ProblemReport[] {
    return this.services.problems
      .list()
      .filter((problem) => problem.resource === resource)
      .map(({ topic, message }) => ({ topic, message }));
  }
}

/** To the second, so that it reads the same each time. */
function wallTime(agoMs: number): string {
  return new Date(Math.round((Date.now() - agoMs) / 1000) * 1000).toISOString().replace(".000", "");
}
