import type { Stats } from "node:fs";
import { join } from "node:path";
import type { ContainerProcess } from "../allocations/containers.ts";
import { type CheckpointEntry, replyOf } from "../kubelet/checkpoint.ts";
import { type ContainerTrouble, describeTrouble } from "../model/replug.ts";
import type { DeviceSpec } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { listEntries, stat } from "../runtime/async-files.ts";
import { isNode } from "../sources/device-node.ts";
import type { ResourceReport } from "../status/report.ts";
import { type Finding, note, problem } from "./finding.ts";

const RUNTIME_SETTING = "turn on device_ownership_from_security_context in the container runtime";

/** A container that the agent reports as being without its device. */
export function troubleFinding(trouble: ContainerTrouble, resources: readonly ResourceReport[]): Finding {
  const { state, resource, namespace, pod, container } = trouble;
  if (state === "stale") {
    const fix = `delete the pod, or restart its container ${container}, which then gets the new device file`;
    return problem("stale-node", describeTrouble(trouble), fix, resource);
  }
  const devices = resources.find(({ name }) => name === resource)?.devices ?? [];
  const free = devices.find(({ healthy, holders, replicaIds }) => healthy && holders.length < replicaIds.length);
  const replace = `delete the pod ${namespace}/${pod}, and the one that replaces it gets ${free?.id ?? "the next device that is free"}`;
  return problem(state, describeTrouble(trouble), `plug the device in again, or ${replace}`, resource);
}

/** Checks the permissions of the device nodes inside each running container that holds one of the resource's devices. */
export async function checkContainers(
  { name, devices }: ResourceReport,
  checkpoint: readonly CheckpointEntry[],
  processes: readonly ContainerProcess[],
): Promise<Finding[]> {
  const holders = new Map(devices.flatMap(({ holders }) => holders).map((holder) => [holder.id, holder]));
  const findings = checkpoint.flatMap((entry) => {
    const { resource, podUid, container, ids } = entry;
    const holder = resource === name ? holders.get(ids[0] ?? "") : undefined;
    const running = processes.find((one) => one.podUid === podUid && one.container === container);
    if (!holder || !running) return [];
    const { devices: replied } = replyOf(entry);
    // A reply that names a CDI spec has no nodes.
    const held = devices.filter(({ replicaIds }) => ids.some((id) => replicaIds.includes(id)));
    const nodes =
      replied.length > 0 ? replied : held.flatMap(({ nodes }) => nodes.map((node) => ({ ...node, permissions: "rw" })));
    return nodes.map((node) => checkNode(node, running, `${holder.namespace}/${holder.pod}`, name));
  });
  return (await Promise.all(findings)).flat();
}

async function checkNode(
  node: Pick<DeviceSpec, "containerPath" | "permissions">,
  running: ContainerProcess,
  pod: string,
  resource: string,
): Promise<Finding[]> {
  const inside = await tryStat(running.root + node.containerPath);
  if (!inside || !isNode(inside)) return [];
  const needed = (node.permissions.includes("r") ? 4 : 0) | (node.permissions.includes("w") ? 2 : 0);
  const shift = inside.uid === running.uid ? 6 : running.gids.includes(inside.gid) ? 3 : 0;
  if (running.ignoresPermissions || ((inside.mode >> shift) & needed) === needed) return [];
  const cause = `pod ${pod} runs as user ${running.uid}, who cannot open ${node.containerPath} (${ownership(inside)})`;
  return [problem("permissions", cause, permissionFix(inside), resource)];
}

/** Warns of device nodes that a non-root pod could not open: the runtime copies their owner and mode from the host. */
export async function checkNodeModes({ name, devices }: ResourceReport): Promise<Finding[]> {
  const paths = devices.flatMap(({ nodes }) => nodes.map(({ hostPath }) => hostPath));
  for (const hostPath of paths) {
    const stats = await tryStat(hostPath);
    // A directory stands for the nodes below it. Its own links to directories are not followed.
    const entries = stats?.isDirectory() ? await listEntries(hostPath).catch(() => []) : [];
    for (const entry of entries) {
      const path = join(hostPath, entry.name);
      if (entry.isDirectory() || isNode(await tryStat(path))) paths.push(path);
    }
    if (!stats || stats.isDirectory() || (stats.mode & 0o006) === 0o006) continue;
    const cause = `a pod that does not run as root cannot open ${hostPath} (${ownership(stats)})`;
    return [note("permissions", cause, permissionFix(stats), name)];
  }
  return [];
}

/** The agent itself reports a node that hangs or cannot be read. */
function tryStat(path: string): Promise<Stats | undefined> {
  return stat(path).catch(() => undefined);
}

function ownership({ mode, uid, gid }: Stats): string {
  return `mode ${(mode & 0o777).toString(8).padStart(4, "0")}, owner ${uid}:${gid}`;
}

function permissionFix({ mode, gid }: Stats): string {
  const groupMayOpen = (mode & 0o060) === 0o060;
  return groupMayOpen
    ? `give the pod securityContext.supplementalGroups: [${gid}], or ${RUNTIME_SETTING}`
    : `set the resource's owner, ${RUNTIME_SETTING}, or give the device file a group and MODE="0660" with a udev rule`;
}
