import type { Config } from "./config/config.ts";
import { sourceOf } from "./config/resource-schema.ts";
import { Claims } from "./deviceplugin/claims.ts";
import { NodeHost } from "./deviceplugin/node-host.ts";
import { Reconciler } from "./deviceplugin/reconciler.ts";
import { Inventory, type Listing } from "./inventory/inventory.ts";
import { KubeletDirectories } from "./kubelet/directories.ts";
import { HeldDevices } from "./kubelet/held-devices.ts";
import { type Holding, PodResources } from "./kubelet/pod-resources.ts";
import { deviceIdOf } from "./model/names.ts";
import { healthySlotIds } from "./model/resource.ts";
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
  private readonly inventory: Inventory;
  private readonly http: HttpServer;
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
    const sources = new Sources({ ...services, directories });
    this.inventory = new Inventory({
      ...services,
      directories,
      held: this.held,
      openSource: (spec, changed) => sources.open(spec, changed),
      conflictOver: (name) => this.claims.conflictOver(name),
      onChange: (name, resource) => (resource ? this.reconciler.offer(resource) : this.reconciler.withdraw(name)),
    });
    this.http = new HttpServer({
      ...services,
      report: () => this.report(),
      unready: () =>
        this.inventory.list().flatMap((one) => (isReady({ state: this.stateOf(one) }) ? [] : one.spec.name)),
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
    const fixed = (["kubelet", "directories"] as const).filter(
      (key) => !Bun.deepEquals(config[key], this.started[key]),
    );
    this.services.problems.set(
      "restart",
      undefined,
      fixed.map((key) => `the change to "${key}" takes effect at the next restart`),
    );
    this.inventory.configure(config.resources);
    this.http.listenOn(config.listen);
  }

  /** What a starting kubelet would miss: resources not yet scanned, and devices that pods held. */
  awaited(): string[] {
    return this.inventory.list().flatMap(({ spec: { name }, resource }) => {
      if (!resource) return [name];
      const healthy = new Set(healthySlotIds(resource).map(deviceIdOf));
      return [...this.held.atLastCheckpoint(name).difference(healthy)].map((id) => `${name} ${id}`);
    });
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
      resources: this.inventory.list().map((listing) => this.reportResource(listing, holdings)),
    };
  }

  async stop(): Promise<void> {
    this.presenceWatch?.close();
    this.inventory.stop();
    await Promise.all([this.reconciler.stop(), this.http.stop()]);
    // Last, since the locks on the resources stand for as long as this does.
    this.presence.close();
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
    const { resources } = this.started;
    for (let waitedMs = 0; resources.length > 0; waitedMs += HANDOVER_POLL_MS) {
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

  private stateOf({ spec, resource }: Listing): ResourceReport["state"] {
    if (!resource) return "scanning";
    if (resource.devices.length === 0 && !spec.registerEmpty) return "idle";
    return this.reconciler.standing(spec.name).registered ? "registered" : "unregistered";
  }

  private reportResource(listing: Listing, holdings: readonly Holding[]): ResourceReport {
    const { name, registration: route } = listing.spec;
    const { since, socket, backoffMs } = this.reconciler.standing(name);
    return {
      name,
      state: this.stateOf(listing),
      since: since === undefined ? undefined : wallTime(this.services.clock.now() - since),
      route,
      source: sourceOf(listing.spec),
      method: listing.method,
      socket,
      backoffSeconds: backoffMs / 1000,
      problems: this.problemsOf(name),
      devices: listing.resource ? reportDevices(listing.resource, holdings) : [],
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
