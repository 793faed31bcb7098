import type { KubeClient } from "../../kube/client.ts";
import { isConflict, isNotFound } from "../../kube/errors.ts";
import { controlledBy, type Draft, type Kind, type KubeObject } from "../../kube/objects.ts";
import type { Call } from "../../kube/transport.ts";
import { cdiName, fieldManagers } from "../names.ts";
import { CONFIGURATION, type Configuration, INSTANCE, type Instance, type InstanceSpec } from "../objects.ts";
import type { DesiredInstance } from "./desired-instances.ts";
import type { Reservation } from "./reservations.ts";
import { holdersOtherThan, reservationsOf, usageOf } from "./slots.ts";

/** Each round that fails does so because another node has just written. */
const RESERVE_ROUNDS = 6;
/** Kubelet admits no other pod while it waits for a claim. */
const RESERVE_TIMEOUT_MS = 4000;

/** What all the nodes of an Instance agree on. */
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
 * One node's writes. Each is an unforced apply under Akri's field managers or, where a field belongs to some other
 * manager, a patch that lands only on the very version that it was worked out from.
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
      // Each node that has applied the old values owns them, so no apply could change them.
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

  /** The last node to leave deletes the Instance. Its finalizer goes once that shows. */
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
   * Makes this node's entries in `deviceUsage` exactly these claims, less those that another node holds, and gives the
   * Instance as it then is. That an apply conflicts with another node's entry is what keeps a slot to one holder.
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

      // Left by Akri's controller, or by this node under another manager: free, or ours to remove.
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

/** With the UID, an apply cannot bring back an object that has just been deleted. */
function identityOf({ metadata: { namespace, name, uid } }: KubeObject): Draft<KubeObject>["metadata"] {
  return { namespace, name, uid };
}

function nulls(keys: readonly string[]): Record<string, null> {
  return Object.fromEntries(keys.map((key) => [key, null]));
}
