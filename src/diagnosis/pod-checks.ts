import type { Stats } from "node:fs";
import type { ContainerProcess } from "../allocations/containers.ts";
import { type CheckpointEntry, replyOf } from "../kubelet/checkpoint.ts";
import type { DeviceSpec } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";
import { stat } from "../runtime/async-files.ts";
import type { ResourceReport } from "../status/report.ts";
import { type Finding, note, problem } from "./finding.ts";

const RUNTIME_SETTING = "turn on device_ownership_from_security_context in the container runtime";

/** Checks the device nodes inside each running container that holds one of the resource's devices. */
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
    const { devices: nodes } = replyOf(entry);
    return nodes.map((node) => checkNode(node, running, `${holder.namespace}/${holder.pod}`, name));
  });
  return (await Promise.all(findings)).flat();
}

async function checkNode(
  node: DeviceSpec,
  running: ContainerProcess,
  pod: string,
  resource: string,
): Promise<Finding[]> {
  const [inside, outside] = await Promise.all([running.root + node.containerPath, node.hostPath].map(tryStat));
  if (!inside || !outside || outside.isDirectory()) return [];
  if (inside.rdev !== outside.rdev) {
    const cause = `pod ${pod} still has the node from before a replug at ${node.containerPath}`;
    const fix = `restart its container ${running.container}, which then gets the new node; a liveness probe does that unattended`;
    return [problem("stale-node", cause, fix, resource)];
  }
  const needed = (node.permissions.includes("r") ? 4 : 0) | (node.permissions.includes("w") ? 2 : 0);
  const shift = inside.uid === running.uid ? 6 : running.gids.includes(inside.gid) ? 3 : 0;
  if (running.ignoresPermissions || ((inside.mode >> shift) & needed) === needed) return [];
  const cause = `pod ${pod} runs as user ${running.uid}, who cannot open ${node.containerPath} (${ownership(inside)})`;
  return [problem("permissions", cause, permissionFix(inside), resource)];
}

/** Warns of device nodes that a non-root pod could not open: the runtime copies their owner and mode from the host. */
export async function checkNodeModes({ name, devices }: ResourceReport): Promise<Finding[]> {
  for (const { hostPath } of devices.flatMap(({ nodes }) => nodes)) {
    const stats = await tryStat(hostPath);
    if (!stats || (stats.mode & 0o006) === 0o006) continue;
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
    : `${RUNTIME_SETTING}, or give the node a group and MODE="0660" with a udev rule`;
}
