import type { Allocation } from "../../allocations/allocation.ts";
import { controllerOf, keyOf } from "../../kube/objects.ts";
import { Links } from "../../kubelet/links.ts";
import type { DiscoveredDevice, HandlerDevices } from "../../model/discovered.ts";
import { messageOf } from "../../runtime/errors.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import { some } from "../../runtime/text.ts";
import { FlapDamper } from "../../sources/flap-damper.ts";
import { resourceName, slotIndex } from "../names.ts";
import type { Instance } from "../objects.ts";
import { Allocator } from "./allocator.ts";
import { type CacheContents, ConfigurationCache, type Identity } from "./configuration-cache.ts";
import type { ConfigurationContext } from "./context.ts";
import { type DesiredInstance, desiredInstances } from "./desired-instances.ts";
import type { Inspections } from "./inspection.ts";
import { InstanceResources } from "./instance-resources.ts";
import type { ParsedSpec } from "./parsed-spec.ts";
import { type Reservation, Reservations } from "./reservations.ts";
import type { NameRequester } from "./resource-names.ts";
import { Search, type SearchResult } from "./search.ts";
import { firstFree, reservationsOf } from "./slots.ts";

/** One Configuration on this node. Runs its handler and offers the devices found, with or without the API server. */
export class ActiveConfiguration implements NameRequester {
  readonly key: string;
  readonly since: string;
  readonly reservations: Reservations;
  readonly allocator: Allocator;
  readonly resources: InstanceResources;
  desired: ReadonlyMap<string, DesiredInstance> = new Map();
  /** True once the handler has answered. Until then, an Instance missing from `desired` may still have a device. */
  scanned = false;
  private found?: HandlerDevices;
  private inspections: Inspections = new Map();
  /** False while the cache file is out of date. The next scan then retries, even if nothing changed. */
  private stateSaved = false;
  private search?: Search;
  private readonly damper: FlapDamper<DiscoveredDevice>;
  private flapping: ReadonlyMap<string, DiscoveredDevice> = new Map();
  /** The handler's last result, possibly from the cache. A restarted discovery begins with these devices. */
  private lastAnswer?: { readonly handler: string; readonly found?: HandlerDevices };
  /** By name, the UID of each Instance whose reservations have been imported. */
  private readonly imported = new Map<string, string>();
  private readonly cache: ConfigurationCache;
  private closed = false;
  private discarded = false;

  /** Throws if the handler rejects the spec. */
  constructor(
    readonly identity: Identity,
    public spec: ParsedSpec,
    private readonly context: ConfigurationContext,
    cached?: HandlerDevices,
  ) {
    this.lastAnswer = { handler: spec.handler.name, found: cached };
    [this.key, this.since] = [keyOf(identity), identity.creationTimestamp];
    this.cache = new ConfigurationCache(context.stateDirectory, identity);
    this.damper = new FlapDamper(context.clock, () => this.search?.scanner.rescan());
    this.reservations = new Reservations(context.clock);
    this.allocator = new Allocator({
      ...context,
      reservations: this.reservations,
      observe: (name) => this.observe(name),
    });
    this.resources = new InstanceResources({
      ...context,
      configuration: identity.name,
      allocator: this.allocator,
      reservations: this.reservations,
      links: new Links(this.cache.linksDirectory, context.runtimeDirectory, () => this.linksChanged(), context.clock),
      route: () => context.settings().route,
      onReplug: () => context.settings().onReplug ?? "repair",
      onReservations: (instances) => this.reservationsChanged(instances),
    });
    this.setSpec(spec);
  }

  static restore(
    { identity, recipe: spec, found, claims: reserved, inspections }: CacheContents["cached"][number],
    context: ConfigurationContext,
  ): ActiveConfiguration {
    const active = new ActiveConfiguration(identity, spec, context, found);
    for (const reservation of reserved) active.reservations.restore(reservation);
    // Kernel-numbered device files may name other hardware after a reboot, so those are offered only after a scan.
    if (!found?.devices.some(({ nodes }) => nodes.some(({ link }) => link !== undefined)))
      [active.found, active.inspections] = [found, inspections];
    active.reconcile();
    return active;
  }

  get shared(): boolean {
    return this.found?.shared ?? false;
  }

  /** Throws for a bad spec, and changes nothing. Known devices stay on offer until the new discovery answers. */
  setSpec(spec: ParsedSpec): void {
    const { search } = this;
    if (search && Bun.deepEquals(search.request, spec.handler)) search.scanner.rescan();
    else {
      this.search = new Search(this.context.handler, spec.handler, {
        ...this.context,
        mayRead: (namespace) =>
          [this.identity.namespace, ...(this.context.settings().propertyNamespaces ?? [])].includes(namespace),
        previous: () => (this.lastAnswer?.handler === spec.handler.name ? this.lastAnswer.found : undefined),
        onResult: (findings, seconds) => this.scanSucceeded(findings, seconds),
        onError: (message) => this.scanFailed(message),
      });
      search?.close();
    }
    this.spec = spec;
    this.reconcile();
  }

  /** Recomputes the desired Instances and their resources, and queues a write of the Instances that changed. */
  reconcile(): void {
    if (!this.found || this.closed) return;
    const { node, names, configurationProblems, settings, changes } = this.context;
    const { key, spec, desired: previous, flapping } = this;
    const [configuration, { allowDevices = [] }] = [this.identity.name, settings()];
    const reserved = new Set(this.reservations.all().map(({ instance }) => instance));
    // After a restart nothing is on offer yet, but the API server's Instances show what was.
    const rank = (name: string): number =>
      reserved.has(name) ? 0 : previous.has(name) ? 1 : this.observe(name)?.spec?.nodes?.includes(node) ? 2 : 3;
    const result = desiredInstances({
      ...this.found,
      configuration,
      node,
      inspections: this.inspections,
      spec,
      allowDevices,
      previous,
      flapping,
      rank,
    });
    configurationProblems.set(key, "DeviceWithheld", result.warnings);

    const owners = result.desired.length > 0 ? [configuration, ...result.desired.map(({ name }) => name)] : [];
    names.request(this, new Set(owners.map(resourceName)), () => {
      const otherOwners = new Map(owners.map((owner) => [owner, names.otherOwnerOf(this, resourceName(owner))]));
      const lost = [...otherOwners].flatMap(([owner, otherOwner]) =>
        otherOwner ? `${resourceName(owner)} belongs to ${otherOwner}` : [],
      );
      configurationProblems.set(key, "NameInUse", lost);
      this.desired = new Map(result.desired.filter(({ name }) => !otherOwners.get(name)).map((one) => [one.name, one]));
      for (const name of this.imported.keys()) if (!this.desired.has(name)) this.imported.delete(name);
      for (const name of this.desired.keys()) this.importReservations(name);
      this.resources.set(this.desired, !otherOwners.get(configuration));
    });
    this.logChanges(previous);
    void this.save();
    const changed = new Set([...previous.keys(), ...this.desired.keys()]);
    changes.emit(
      "instances",
      this.identity,
      [...changed].filter((name) => !Bun.deepEquals(previous.get(name), this.desired.get(name))),
    );
  }

  instanceChanged(name: string): void {
    if (!this.desired.has(name)) return;
    if (this.importReservations(name)) void this.reservationsChanged([name]);
    else if (this.desired.get(name)?.shared) this.resources.refresh([name]);
  }

  /** The resource name and ID under which kubelet knows a reservation. */
  allocationOf({ instance, slot, deviceId }: Reservation): Pick<Allocation, "resource" | "replicaId"> {
    return {
      resource: resourceName(deviceId === undefined ? instance : this.identity.name),
      replicaId: deviceId ?? slot,
    };
  }

  /** Reserves a slot that a pod holds without a reservation, as happens when its Configuration is recreated. */
  adopt({ resource, replicaId: id }: Pick<Allocation, "resource" | "replicaId">, variables: readonly string[]): void {
    if (!this.resources.offered.has(resource)) return;
    const pooled = resource === resourceName(this.identity.name);
    if (pooled && this.reservations.all().some(({ deviceId }) => deviceId === id)) return;
    const desired = pooled
      ? this.instanceAllocatedAs(id, variables)
      : this.desired.get(resource.slice(resourceName("").length));
    if (!desired || (!pooled && slotIndex(desired.name, id) === undefined)) return;
    const slot = pooled ? firstFree(this.allocator.statesOf(desired)) : id;
    if (slot === undefined || this.reservations.on(slot)) return;
    this.reservations.confirm({ instance: desired.name, slot, ...(pooled && { deviceId: id }) });
    void this.reservationsChanged([desired.name]);
  }

  /** Resolves once the reservations are on disk, or could not be written. */
  async reservationsChanged(instances: readonly string[]): Promise<void> {
    if (this.closed) return;
    this.resources.refresh(instances);
    this.context.changes.emit("instances", this.identity, instances);
    await this.save();
  }

  /** Stops discovery. The cache and the links stay for the next start. */
  async close(): Promise<void> {
    this.closed = true;
    this.search?.close();
    this.damper.close();
    if (this.found) await this.save();
  }

  /** Stops discovery, withdraws the resources, and deletes the cache and the links. */
  discard(): void {
    const { names, log, configurationProblems } = this.context;
    this.discarded = true;
    void this.close();
    names.request(this, new Set(), () => {
      this.cache.erase(this.resources.withdraw()).catch((error: unknown) => log("warn", messageOf(error)));
    });
    configurationProblems.clear(this.key);
  }

  /**
   * Finds the Instance behind a pool ID, by the Instance hash that ends the pod's variable names. Without variables, it
   * takes the Instance that the ID is now offered for, or else the least used.
   */
  private instanceAllocatedAs(deviceId: string, variables: readonly string[]): DesiredInstance | undefined {
    const reservationsOn = ({ name }: DesiredInstance): number =>
      this.reservations.all().filter(({ instance }) => instance === name).length;
    const named = [...this.desired.values()]
      .filter(({ hash }) => variables.length === 0 || variables.some((name) => name.endsWith(`_${hash.toUpperCase()}`)))
      .sort((one, other) => reservationsOn(one) - reservationsOn(other));
    return (variables.length === 0 && this.resources.instanceOfFreeId(deviceId)) || named[0];
  }

  private scanSucceeded({ devices, shared, warnings, inspections }: SearchResult, seconds: number): void {
    const { configurationProblems, onDiscovery, changes } = this.context;
    const first = !this.scanned;
    const sorted = devices.toSorted((one, other) => (one.id < other.id ? -1 : Number(one.id > other.id)));
    const found = { shared, devices: sorted };
    const flapping = this.damper.observe(sorted);
    if (!Bun.deepEquals([found, flapping, inspections], [this.found, this.flapping, this.inspections])) {
      [this.found, this.flapping, this.inspections] = [found, flapping, inspections];
      this.reconcile();
    } else {
      this.resources.updateLinks();
      if (!this.stateSaved) void this.save();
    }
    this.scanned = true;
    this.lastAnswer = { handler: this.spec.handler.name, found };
    configurationProblems.set(this.key, "DiscoveryFailed", []);
    configurationProblems.set(this.key, "DiscoveryWarning", warnings);
    onDiscovery({ configuration: this.identity.name, handler: this.spec.handler.name, seconds });
    if (first) changes.emit("firstScan", this.identity);
  }

  private linksChanged(): void {
    if (this.closed) return;
    this.resources.updateLinks();
    // A pod's slot can be adopted only once its resource is offered.
    this.context.changes.emit("instances", this.identity, [...this.desired.keys()]);
  }

  private scanFailed(message: string): void {
    this.context.configurationProblems.set(this.key, "DiscoveryFailed", [
      `discovery failed, and changes nothing: ${message}`,
    ]);
    this.context.onDiscovery({ configuration: this.identity.name, handler: this.spec.handler.name });
  }

  private observe(name: string): Instance | undefined {
    const instance = this.context.instance({ namespace: this.identity.namespace, name });
    if (!instance || instance.metadata.deletionTimestamp) return undefined;
    return (controllerOf(instance)?.uid ?? this.identity.uid) === this.identity.uid ? instance : undefined;
  }

  /** Imports this node's slots once per Instance UID. A second import would restore freed slots. */
  private importReservations(name: string): boolean {
    const instance = this.observe(name);
    if (!instance || this.imported.get(name) === instance.metadata.uid) return false;
    this.imported.set(name, instance.metadata.uid);
    return (
      reservationsOf(this.context.node, instance).filter((reservation) => this.reservations.restore(reservation))
        .length > 0
    );
  }

  /** Reports a failed write and goes on. Allocations still work, but may not survive a power cut. */
  private readonly save: () => Promise<void> = sharedCall(async () => {
    const { node, configurationProblems } = this.context;
    const { identity, spec, found } = this;
    if (this.discarded) return;
    const content = { node, identity, recipe: spec, found, claims: this.reservations.all() };
    const errors = await this.cache.save(content).then(
      () => [],
      (error: unknown) => [messageOf(error)],
    );
    this.stateSaved = errors.length === 0;
    if (!this.closed) configurationProblems.set(this.key, "StateNotSaved", errors);
  });

  private logChanges(previous: ReadonlyMap<string, DesiredInstance>): void {
    const report = (message: string, these: typeof previous, those: typeof previous): void => {
      const names = [...these.keys()].filter((name) => !those.has(name));
      if (names.length > 0) this.context.log("info", message, { configuration: this.key, instances: some(names) });
    };
    report("found", this.desired, previous);
    report("removed", previous, this.desired);
  }
}
