import { Indexer } from "../../kube/indexer.ts";
import { Informer } from "../../kube/informer.ts";
import { NODE, type Node } from "../../kube/node.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { some } from "../../runtime/text.ts";
import type { Outcome, WorkQueue } from "../../runtime/work-queue.ts";
import { fieldManagers } from "../names.ts";
import { CONFIGURATION, type Configuration, decodeUsage, INSTANCE, type Instance } from "../objects.ts";
import { type Context, ownerQueue } from "./context.ts";
import type { OwnerKey } from "./objects.ts";

/** An Instance or a Configuration, with the nodes that its `nodes`, slots or finalizers name. */
export type WithAgents<T extends Instance | Configuration = Instance | Configuration> = T & {
  readonly referencedNodes: readonly string[];
};

interface Readiness extends KubeObject {
  readonly ready: boolean;
}

/** Adds `agents` and drops `managedFields`. A finalizer is a node's name if that node's field manager is listed. */
export function withAgents<T extends Instance | Configuration>(object: T): WithAgents<T> {
  const { managedFields = [], finalizers = [], annotations: _, ...metadata } = object.metadata;
  const managers = new Set(managedFields.map(({ manager }) => manager));
  const referencedNodes = new Set(finalizers.filter((name) => managers.has(fieldManagers(name).finalizer)));
  if (isInstance(object)) {
    const { nodes = [], deviceUsage = {} } = object.spec;
    const holders = Object.values(deviceUsage).flatMap((value) => decodeUsage(value)?.node ?? []);
    for (const node of [...nodes, ...holders]) referencedNodes.add(node);
  }
  const trimmed: T = { ...object, metadata: { ...metadata, finalizers } };
  return { ...trimmed, referencedNodes: [...referencedNodes] };
}

/** Removes a node from Instances and Configurations once it is deleted, or has been unready for the grace period. */
export class LostNodes {
  readonly informer: Informer<Node, Readiness>;
  private readonly byNode = new Indexer<{ readonly owner: OwnerKey; readonly referencedNodes: readonly string[] }>(
    ({ referencedNodes }) => referencedNodes,
  );
  /**
   * When each node counts as lost. It is kept per object, so an agent that adds itself again gets a new
   * grace period.
   */
  private readonly lostAt = new Map<OwnerKey, Map<string, number>>();
  private readonly queue: WorkQueue<OwnerKey>;

  constructor(
    private readonly context: Context,
    private readonly graceMs: number,
    private readonly find: (owner: OwnerKey) => WithAgents | undefined,
  ) {
    this.queue = ownerQueue(context, "lost nodes", (owner) => this.reconcile(owner));
    this.informer = new Informer({
      ...context,
      kind: NODE,
      keep: ({ metadata: { name, uid, resourceVersion }, status }) => ({
        metadata: { name, uid, resourceVersion },
        ready: status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false,
      }),
      onChange: (node, current, previous) => {
        if (current?.ready === previous?.ready) return;
        for (const { owner } of this.byNode.members(node)) {
          if (!current) this.lostAt.set(owner, new Map(this.lostAt.get(owner)).set(node, context.clock.now()));
          else if (current.ready || !previous) this.lostAt.get(owner)?.delete(node);
          this.queue.retryNow(owner);
        }
      },
    });
  }

  changed(owner: OwnerKey, current: WithAgents | undefined, previous: WithAgents | undefined): void {
    const entry = (object: WithAgents | undefined) => object && { owner, referencedNodes: object.referencedNodes };
    this.byNode.update(owner, entry(current), entry(previous));
    const lostAt = this.lostAt.get(owner);
    for (const node of lostAt?.keys() ?? []) if (!current?.referencedNodes.includes(node)) lostAt?.delete(node);
    this.queue.add(owner);
  }

  requeue(owner: OwnerKey): void {
    this.queue.retryNow(owner);
  }

  async stop(): Promise<void> {
    await Promise.all([this.queue.stop(), this.informer.stop()]);
  }

  private async reconcile(owner: OwnerKey): Promise<Outcome> {
    const { client, clock, log, signal } = this.context;
    const object = this.find(owner);
    const now = clock.now();
    const unready = object?.referencedNodes.filter((node) => !this.informer.get(node)?.ready) ?? [];
    const lostAt = new Map(unready.map((node) => [node, this.lostAt.get(owner)?.get(node) ?? now + this.graceMs]));
    if (lostAt.size > 0) this.lostAt.set(owner, lostAt);
    else this.lostAt.delete(owner);
    if (!object) return;

    const { metadata } = object;
    const lost = [...lostAt].filter(([, time]) => time <= now).map(([node]) => node);
    if (lost.length > 0) {
      await client.mergePatch(isInstance(object) ? INSTANCE : CONFIGURATION, metadata, without(lost, object), {
        signal,
      });
      log("info", "cleaned up after lost nodes", { resource: owner, nodes: some(lost) });
    } else if (isInstance(object) && object.referencedNodes.length === 0 && !metadata.deletionTimestamp) {
      await client.delete(INSTANCE, metadata, metadata, { signal });
      log("info", "deleted, since no node has its device", { resource: owner });
    } else if (lostAt.size > 0) {
      return { againInMs: Math.min(...lostAt.values()) - now };
    }
  }
}

/**
 * The patch that removes nodes. It deletes their slots instead of blanking them. Otherwise server-side apply would make
 * the controller their owner, and the agents' writes would conflict.
 */
function without(lost: readonly string[], object: WithAgents): object {
  const remains = (node: string): boolean => !lost.includes(node);
  const { resourceVersion, finalizers } = object.metadata;
  const metadata = { resourceVersion, finalizers: finalizers?.filter(remains) };
  if (!isInstance(object)) return { metadata };
  const { nodes, deviceUsage = {} } = object.spec;
  const freed = Object.entries(deviceUsage).filter(([, value]) => !remains(decodeUsage(value)?.node ?? ""));
  const slots = Object.fromEntries(freed.map(([slot]) => [slot, null]));
  return { metadata, spec: { nodes: nodes?.filter(remains), deviceUsage: slots } };
}

function isInstance(object: Instance | Configuration): object is Instance {
  return object.spec !== undefined && "configurationName" in object.spec;
}
