// The agent and the repair helper exchange lines of JSON: a request, then its reply.

import * as v from "valibot";
import { APIS } from "../model/backend.ts";
import { CONTAINER_ID, DEVICE_NUMBER } from "./patterns.ts";

/** As in systemd/devplugd-repair.socket. */
export const HELPER_SOCKET = "/run/devplugd-repair.sock";

const MAX_NODES = 4096;
const Path = v.pipe(v.string(), v.regex(/^(\/(?!\.\.?(\/|$))[^/\0]+)+$/), v.maxLength(4096));
const id = v.optional(v.pipe(v.number(), v.integer(), v.minValue(0)));

export const RepairRequest = v.object({
  version: v.literal(1),
  containerId: v.pipe(v.string(), v.regex(CONTAINER_ID)),
  resource: v.string(),
  api: v.picklist(APIS),
  /** The container paths that are the resource's, or have been. Those that `nodes` lacks are fenced off. */
  paths: v.pipe(v.array(Path), v.maxLength(MAX_NODES)),
  nodes: v.pipe(
    v.array(
      v.object({
        replicaId: v.string(),
        containerPath: Path,
        hostPath: v.string(),
        number: v.pipe(v.string(), v.regex(DEVICE_NUMBER)),
        /** Of real hardware. The node is left out if the host no longer has this inode at `hostPath`. */
        inode: v.optional(v.number()),
        permissions: v.string(),
        owner: v.optional(v.object({ uid: id, gid: id, mode: id })),
      }),
    ),
    v.maxLength(MAX_NODES),
  ),
});

export type RepairRequest = v.InferOutput<typeof RepairRequest>;

/** Only takes access away, so the helper need not ask anyone first. A RepairRequest has to follow. */
export interface FenceRequest {
  readonly version: 1;
  readonly containerId: string;
  readonly pid: number;
  /** Such as `char/188:0`. */
  readonly fence: readonly string[];
}

export interface RepairReply {
  /** The container can open none of the numbers that it has lost. */
  readonly isFenced: boolean;
  /** Why it does not have exactly the nodes asked for. */
  readonly error?: string;
  /** Set if systemd may put the cgroup's first rules back, so that the request has to be repeated now and then. */
  readonly mayRevert?: boolean;
}
