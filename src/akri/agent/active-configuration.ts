import { join } from "node:path";
import { controllerOf, keyOf } from "../../kube/objects.ts";
import { Links } from "../../kubelet/links.ts";
import type { Holding } from "../../kubelet/pod-resources.ts";
import type { HandlerDevices } from "../../model/discovered.ts";
import { messageOf } from "../../runtime/errors.ts";
import { some } from "../../runtime/text.ts";
import type { Findings } from "../../sources/handlers/handler.ts";
import { resourceName, slotIndex } from "../names.ts";
import type { Instance } from "../objects.ts";
import { Allocator } from "./allocator.ts";
import { ConfigurationCache, type Identity, type Remembered } from "./configuration-cache.ts";
import type { ServingContext } from "./context.ts";
import { InstanceResources } from "./instance-resources.ts";
import type { ParsedSpec } from "./parsed-spec.ts";
import { type DesiredInstance, planInstances } from "./plan.ts";
import { type Reservation, Reservations } from "./reservations.ts";
import type { Contender } from "./resource-names.ts";
import { Search } from "./search.ts";
import { claimsOf, firstFree } from "./slots.ts";

/** One Configuration on this node: from its handler's findings to its resources, with or without the API server. */
export class ActiveConfiguration implements Contender {
  readonly key: string;
  readonly since: string;
  readonly ledger: Reservations;
  readonly allocator: Allocator;
  readonly offering: InstanceResources;
  planned: ReadonlyMap<string, DesiredInstance> = new Map();
  /** Until the handler has answered, that a device is not planned says nothing. */
  scanned = false;
  private found?: HandlerDevices;
  /** False while something on disk is still to be put right, which the next scan then tries again. */
  private settled = false;
  private search?: Search;
  /** It may be from before this start. A new search by the same handler carries on from it. */
  private lastAnswer?: { readonly handler: string; readonly found?: HandlerDevices };
  /** The UID of each Instance whose record of this node's claims has been taken over. */
  private readonly inherited = new Map<string, string>();
  private readonly memory: ConfigurationCache;
  private closed = false;

  /** Throws if the handler refuses the recipe. */
  constructor(
    readonly identity: Identity,
    public recipe: ParsedSpec,
    private readonly context: ServingContext,
    recalled?: HandlerDevices,
  ) {
    this.lastAnswer = { handler: recipe.handler.name, found: recalled };
    [this.key, this.since] = [keyOf(identity), identity.creationTimestamp];
    this.memory = new ConfigurationCache(context.stateDirectory, identity);
    this.ledger = new Reservations(context.clock);
    this.allocator = new Allocator({ ...context, ledger: this.ledger, observe: (name) => this.observe(name) });
    this.offering = new InstanceResources({
      ...context,
      configuration: identity.name,
      allocator: this.allocator,
      ledger: this.ledger,
      links: new Links(join(this.memory.directory, "links")),
      route: () => context.settings().route,
      onClaims: (instances) => this.claimsChanged(instances),
    });
    this.follow(recipe);
  }

  static recall({ identity, recipe, found, claims }: Remembered, context: ServingContext): ActiveConfiguration {
    const served = new ActiveConfiguration(identity, recipe, context, found);
    for (const claim of claims) served.ledger.inherit(claim);
    // A node that the kernel numbers may be other hardware after a reboot, so those wait the moment that a scan takes.
    if (!found?.devices.some(({ nodes }) => nodes.some(({ link }) => link !== undefined))) served.found = found;
    served.reconsider();
    return served;
  }

  get shared(): boolean {
    return this.found?.shared ?? false;
  }

  /** Throws, having changed nothing, for a bad recipe. What was found stays until the new search has answered. */
  follow(recipe: ParsedSpec): void {
    const handler = this.context.handler(recipe.handler.name);
    const { search } = this;
    if (search?.handler === handler && Bun.deepEquals(search.request, recipe.handler)) search.rescan();
    else {
      this.search = new Search(handler, recipe.handler, {
        ...this.context,
        mayRead: (namespace) =>
          [this.identity.namespace, ...(this.context.settings().propertyNamespaces ?? [])].includes(namespace),
        previous: () => (this.lastAnswer?.handler === recipe.handler.name ? this.lastAnswer.found : undefined),
        onFindings: (findings, seconds) => this.take(findings, seconds),
        onFailure: (message) => this.fail(message),
      });
      search?.close();
    }
    this.recipe = recipe;
    this.reconsider();
  }

  /** Works out the Instances afresh. Only those that differ are touched. */
  reconsider(): void {
    if (!this.found || this.closed) return;
    const { node, names, complaints, settings, onInstances } = this.context;
    const { key, recipe, planned: previous } = this;
    const [configuration, { allowDevices = [] }] = [this.identity.name, settings()];
    const plan = planInstances({ ...this.found, configuration, node, recipe, allowDevices, previous });
    complaints.set(key, "DeviceWithheld", plan.warnings);

    const owners = plan.planned.length > 0 ? [configuration, ...plan.planned.map(({ name }) => name)] : [];
    names.want(this, new Set(owners.map(resourceName)), () => {
      const rivals = new Map(owners.map((owner) => [owner, names.rivalFor(this, resourceName(owner))]));
      const lost = [...rivals].flatMap(([owner, rival]) => (rival ? `${resourceName(owner)} belongs to ${rival}` : []));
      complaints.set(key, "NameInUse", lost);
      this.planned = new Map(plan.planned.filter(({ name }) => !rivals.get(name)).map((one) => [one.name, one]));
      for (const name of this.inherited.keys()) if (!this.planned.has(name)) this.inherited.delete(name);
      for (const name of this.planned.keys()) this.inherit(name);
      this.offering.set(this.planned, !rivals.get(configuration));
    });
    this.logChanges(previous);
    this.save();
    const changed = new Set([...previous.keys(), ...this.planned.keys()]);
    onInstances(
      this.identity,
      [...changed].filter((name) => !Bun.deepEquals(previous.get(name), this.planned.get(name))),
    );
  }

  instanceChanged(name: string): void {
    if (!this.planned.has(name)) return;
    if (this.inherit(name)) this.claimsChanged([name]);
    else if (this.planned.get(name)?.shared) this.offering.refresh([name]);
  }

  /** Kubelet's names for a claim. */
  grantOf({ instance, slot, deviceId }: Reservation): Pick<Holding, "resource" | "id"> {
    return { resource: resourceName(deviceId === undefined ? instance : this.identity.name), id: deviceId ?? slot };
  }

  /** Enters what a pod holds although the ledger does not say so, as after the Configuration was made anew. */
  adopt({ resource, id }: Pick<Holding, "resource" | "id">, variables: readonly string[]): void {
    if (!this.offering.resources.has(resource)) return;
    const pooled = resource === resourceName(this.identity.name);
    if (pooled && this.ledger.all().some(({ deviceId }) => deviceId === id)) return;
    const planned = pooled ? this.grantedAs(id, variables) : this.planned.get(resource.slice(resourceName("").length));
    if (!planned || (!pooled && slotIndex(planned.name, id) === undefined)) return;
    const slot = pooled ? firstFree(this.allocator.statesOf(planned)) : id;
    if (slot === undefined || this.ledger.on(slot)) return;
    this.ledger.confirm({ instance: planned.name, slot, ...(pooled && { deviceId: id }) });
    this.claimsChanged([planned.name]);
  }

  claimsChanged(instances: readonly string[]): void {
    if (this.closed) return;
    this.offering.refresh(instances);
    this.save();
    this.context.onInstances(this.identity, instances);
  }

  /** What is on disk stays, for the next start. */
  close(): void {
    this.closed = true;
    this.search?.close();
  }

  /** For a Configuration that is no longer to be served. */
  discard(): void {
    const { names, log, complaints } = this.context;
    this.close();
    names.want(this, new Set(), () => this.offering.withdraw());
    complaints.clear(this.key);
    try {
      this.memory.erase();
    } catch (error) {
      log("warn", messageOf(error));
    }
  }

  /** The variables that a pod was given end in the hashes of its Instances. Without any, it is a guess. */
  private grantedAs(deviceId: string, variables: readonly string[]): DesiredInstance | undefined {
    const claimsOn = ({ name }: DesiredInstance): number =>
      this.ledger.all().filter(({ instance }) => instance === name).length;
    const named = [...this.planned.values()]
      .filter(({ hash }) => variables.length === 0 || variables.some((name) => name.endsWith(`_${hash.toUpperCase()}`)))
      .sort((one, other) => claimsOn(one) - claimsOn(other));
    return (variables.length === 0 && this.offering.vacancyBehind(deviceId)) || named[0];
  }

  private take({ devices, shared, warnings }: Findings, seconds: number): void {
    const { complaints, onDiscovery, onFirstScan } = this.context;
    const first = !this.scanned;
    const sorted = devices.toSorted((one, other) => (one.id < other.id ? -1 : Number(one.id > other.id)));
    const found = { shared, devices: sorted };
    if (!this.settled || !Bun.deepEquals(found, this.found)) {
      [this.found, this.settled] = [found, false];
      this.reconsider();
    }
    this.scanned = true;
    this.lastAnswer = { handler: this.recipe.handler.name, found };
    complaints.set(this.key, "DiscoveryFailed", []);
    complaints.set(this.key, "DiscoveryWarning", warnings);
    onDiscovery({ configuration: this.identity.name, handler: this.recipe.handler.name, seconds });
    if (first) onFirstScan(this.identity);
  }

  private fail(message: string): void {
    this.context.complaints.set(this.key, "DiscoveryFailed", [`discovery failed, and changes nothing: ${message}`]);
    this.context.onDiscovery({ configuration: this.identity.name, handler: this.recipe.handler.name });
  }

  private observe(name: string): Instance | undefined {
    const instance = this.context.instance({ namespace: this.identity.namespace, name });
    if (!instance || instance.metadata.deletionTimestamp) return undefined;
    return (controllerOf(instance)?.uid ?? this.identity.uid) === this.identity.uid ? instance : undefined;
  }

  /** Only at first sight. From then on, an entry that the ledger lacks is one that is yet to be removed. */
  private inherit(name: string): boolean {
    const instance = this.observe(name);
    if (!instance || this.inherited.get(name) === instance.metadata.uid) return false;
    this.inherited.set(name, instance.metadata.uid);
    return claimsOf(this.context.node, instance).filter((claim) => this.ledger.inherit(claim)).length > 0;
  }

  /** A full disk costs the pods their next power cut, which is no reason to refuse them now. */
  private save(): void {
    const { node, complaints } = this.context;
    const { identity, recipe, found } = this;
    try {
      this.memory.save({ node, identity, recipe, found, claims: this.ledger.all() });
      this.settled = !this.offering.hasFaults();
      complaints.set(this.key, "StateNotSaved", []);
    } catch (error) {
      this.settled = false;
      complaints.set(this.key, "StateNotSaved", [messageOf(error)]);
    }
  }

  private logChanges(previous: ReadonlyMap<string, DesiredInstance>): void {
    const report = (message: string, these: typeof previous, those: typeof previous): void => {
      const names = [...these.keys()].filter((name) => !those.has(name));
      if (names.length > 0) this.context.log("info", message, { configuration: this.key, instances: some(names) });
    };
    report("found", this.planned, previous);
    report("removed", previous, this.planned);
  }
}
