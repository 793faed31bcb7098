import * as v from "valibot";
import { ON_REPLUG } from "../model/replug.ts";

const MAX_CHANGED_CONTAINERS = 64;

const Location = v.object({ serial: v.optional(v.string()), port: v.string(), part: v.string() });
const id = v.optional(v.number());

const GrantedNode = v.object({
  /** The first replica that the holder has of the node's device. */
  replicaId: v.string(),
  containerPath: v.string(),
  /** Where the stored Allocate reply has the node. A variable may name that path, so it stays when the name changes. */
  repliedPath: v.optional(v.string()),
  hostPath: v.string(),
  /** Such as `char/188:0`. */
  number: v.string(),
  permissions: v.string(),
  owner: v.optional(v.object({ uid: id, gid: id, mode: id })),
  link: v.optional(v.string()),
  /** The hardware behind the number. Absent for a virtual device. */
  location: v.optional(Location),
  /** Set if the hardware has come back as another device, as it does where IDs are places. */
  listedAs: v.optional(v.object({ resource: v.string(), deviceId: v.string() })),
});

const GuardedContainer = v.object({
  id: v.string(),
  pid: v.number(),
  numbers: v.array(v.pick(GrantedNode, ["hostPath", "number"])),
});

/** What one container, or one DRA claim, has been given of one resource. */
export const Grant = v.object({
  resource: v.string(),
  /** The resources in which its hardware may come back: for Akri, those of one Configuration. */
  group: v.string(),
  /** As last configured. It holds until the resource has been scanned, and after its removal. */
  onReplug: v.picklist(ON_REPLUG),
  /** The nodes that it should have now. */
  nodes: v.array(GrantedNode),
  /** The nodes that it has lost with their hardware, and gets back with it. */
  awaited: v.array(GrantedNode),
  /** Every container path that its nodes have had. */
  paths: v.array(v.string()),
  /** Counts the changes of `nodes`. It is 1 for as long as they are the first ones. */
  generation: v.number(),
  /** The containers, by ID, that the helper may have changed. */
  changedContainers: v.array(v.string()),
  /** By container name, the generation for which it was restarted. That is done only once. */
  restartedAt: v.record(v.string(), v.number()),
  /** By host path, the inode of each node of real hardware when it was last found to be the holder's. */
  inodes: v.record(v.string(), v.number()),
  /** By pod and container name, the running containers that a quick fence applies to. */
  guarded: v.record(v.string(), GuardedContainer),
});

export type Grant = v.InferOutput<typeof Grant>;
export type GrantedNode = v.InferOutput<typeof GrantedNode>;

export function newGrant(resource: string, group: string): Grant {
  return {
    resource,
    group,
    onReplug: "repair",
    nodes: [],
    awaited: [],
    paths: [],
    generation: 0,
    changedContainers: [],
    restartedAt: {},
    inodes: {},
    guarded: {},
  };
}

export function markChanged(grant: Grant, containerId: string): void {
  grant.changedContainers = [...new Set([...grant.changedContainers, containerId])].slice(-MAX_CHANGED_CONTAINERS);
}

/** Equal for two lists if a container with the one needs no change to have the other. */
export function signatureOf(nodes: readonly Pick<GrantedNode, "containerPath" | "number">[]): string {
  return JSON.stringify(nodes.map(({ containerPath, number }) => `${containerPath} ${number}`).sort());
}
