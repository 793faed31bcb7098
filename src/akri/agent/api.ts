import type { KubeClient } from "../../kube/client.ts";
import { isConflict, isNotFound } from "../../kube/errors.ts";
import { controlledBy, type Draft, type Kind, type KubeObject } from "../../kube/objects.ts";
import type { Call } from "../../kube/transport.ts";
import { cdiName, fieldManagers } from "../names.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance, type InstanceSpec } from "../objects.ts";
import type { DesiredInstance } from "./desired-instances.ts";
import type { Reservation } from "./reservations.ts";
import { holdersOtherThan, reservationsOf, usageOf } from "./slots.ts";

/** How often a reservation is tried. Each conflict means that another node has just written the Instance. */
const RESERVE_ROUNDS = 6;
/** Kept short, because kubelet admits no other pod while it waits for a reservation. */
const RESERVE_TIMEOUT_MS = 4000;

/** The fields of an Instance's spec that every node writes with the same values. */
export type CommonSpec = Required<Omit<InstanceSpec, "nodes" | "deviceUsage">>;

export function commonSpec(
  configurationName: string,
  { hash, capacity, shared, properties }: DesiredInstance,
): CommonSpec {
  const cdi = cdiName(configurationName, hash);
  return { configurationName, cdiName: cdi, capacity, shared, brokerProperties: properties };
}

export function matchesSpec({ spec }: Instance, common: CommonSpec): boolean {
  const { configurationName, cdiName, capacity, shared = false, brokerProperties = {} } = spec;
  return Bun.deepEquals({ configurationName, cdiName, capacity, shared, brokerProperties }, common);
}

export function involves(node: string, instance: Instance): boolean {
  const names = [...(instance.spec.nodes ?? []), ...(instance.metadata.finalizers ?? [])];
  return names.includes(node) || reservationsOf(node, instance).length > 0;
}

/**
 * This node's writes to Akri's objects. Each is an unforced server-side apply under Akri's field managers. A field that
 * another manager owns is changed by a merge patch with a `resourceVersion` precondition.
 */
export class AkriApi {
  private readonly managers: ReturnType<typeof fieldManagers>;
  private readonly call: Call;

  constructor(
    private readonly client: KubeClient,
    private readonly node: string,
    signal: AbortSignal,
  ) {
    this.managers = fieldManagers(node);
    this.call = { signal };
  }

  /** Creates the Instance, or adds this node to it. */
  async join(owner: Configuration, name: string, common: CommonSpec, actual: Instance | undefined): Promise<Instance> {
    if (actual && !matchesSpec(actual, common)) {
      // The nodes' field managers all own the old values, so an apply would conflict.
      const dropped = nulls(Object.keys(actual.spec.brokerProperties ?? {}));
      const spec = { ...common, brokerProperties: { ...dropped, ...common.brokerProperties } };
      await this.patch(INSTANCE, actual, { spec });
    }
    const { namespace } = owner.metadata;
    const draft: Draft<Instance> = {
      metadata: { namespace, name, uid: actual?.metadata.uid, ownerReferences: [controlledBy(CONFIGURATION, owner)] },
      spec: { ...common, nodes: [this.node], deviceUsage: {} },
    };
    return this.client.apply(INSTANCE, draft, this.managers.spec, this.call);
  }

  /** Removes this node from the Instance. The last node deletes it, and removes its finalizer in a later reconcile. */
  async leave(instance: Instance): Promise<void> {
    const { metadata, spec } = instance;
    const nodes = spec.nodes?.filter((node) => node !== this.node) ?? [];
    if (nodes.length === 0) return this.client.delete(INSTANCE, metadata, metadata, this.call);
    const deviceUsage = nulls(reservationsOf(this.node, instance).map(({ slot }) => slot));
    await this.patch(INSTANCE, instance, { spec: { nodes, deviceUsage } }, this.withoutFinalizer(instance));
  }

  async setFinalizer<T extends KubeObject>(kind: Kind<T>, object: T, present: boolean): Promise<void> {
    const has = ({ metadata }: T): boolean => metadata.finalizers?.includes(this.node) ?? false;
    if (has(object) === present) return;
    const draft = { metadata: { ...identityOf(object), finalizers: present ? [this.node] : undefined } } as Draft<T>;
    try {
      const written = await this.client.apply(kind, draft, this.managers.finalizer, this.call);
      if (!present && has(written)) await this.patch(kind, written, {}, this.withoutFinalizer(written));
    } catch (error) {
      if (!isNotFound(error)) throw error;
    }
  }

  /**
   * Sets this node's entries in `deviceUsage` to these reservations, except slots that another node holds, and returns
   * the updated Instance. An apply conflicts with another node's entry, so a slot never has two holders.
   */
  async reserve(instance: Instance, reserved: readonly Reservation[]): Promise<Instance> {
    const call = { ...this.call, timeoutMs: RESERVE_TIMEOUT_MS, unthrottled: true };
    const reread = async (error: unknown): Promise<Instance> => {
      if (!isConflict(error)) throw error;
      const fresh = await this.client.get(INSTANCE, instance.metadata, call);
      if (!fresh) throw new Error(`the Instance ${instance.metadata.name} is gone`);
      return fresh;
    };

    let current = instance;
    let wanted = usageOf(this.node, reserved);
    for (let round = 0; round < RESERVE_ROUNDS; round++) {
      const draft = { metadata: identityOf(current), spec: { deviceUsage: wanted } };
      current = await this.client.apply(INSTANCE, draft, this.managers.slots, call).catch(reread);
      const others = holdersOtherThan(this.node, current);
      wanted = usageOf(
        this.node,
        reserved.filter(({ slot }) => !others.has(slot)),
      );
      if (Bun.deepEquals(usageOf(this.node, reservationsOf(this.node, current)), wanted)) return current;

      // Removes entries that an apply cannot change because another field manager owns them: the empty ones that Akri's
      // controller leaves, and this node's own from before a migration.
      const leftovers = Object.entries(current.spec.deviceUsage ?? {})
        .filter(([slot, value]) => !others.has(slot) && value !== wanted[slot] && (value !== "" || slot in wanted))
        .map(([slot]) => slot);
      if (leftovers.length > 0) {
        current = await this.patch(INSTANCE, current, { spec: { deviceUsage: nulls(leftovers) } }, {}, call).catch(
          reread,
        );
      }
    }
    throw new Error(`the slots of ${instance.metadata.name} keep changing`);
  }

  private patch<T extends KubeObject>(
    kind: Kind<T>,
    seen: T,
    body: object,
    metadata: object = {},
    call = this.call,
  ): Promise<T> {
    const patch = { ...body, metadata: { ...metadata, resourceVersion: seen.metadata.resourceVersion } };
    return this.client.mergePatch(kind, seen.metadata, patch, call);
  }

  private withoutFinalizer({ metadata }: KubeObject): object {
    return { finalizers: metadata.finalizers?.filter((name) => name !== this.node) };
  }
}

/** Includes the UID, so that an apply cannot recreate an object that has just been deleted. */
function identityOf({ metadata: { namespace, name, uid } }: KubeObject): Draft<KubeObject>["metadata"] {
  return { namespace, name, uid };
}

function nulls(keys: readonly string[]): Record<string, null> {
  return Object.fromEntries(keys.map((key) => [key, null]));
}
