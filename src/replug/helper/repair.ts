import { statSync } from "node:fs";
import type { ContainerDetails, InitialNode } from "../../kubelet/container-runtime.ts";
import { messageOf } from "../../runtime/errors.ts";
import { isNode, numberOf } from "../../sources/device-node.ts";
import type { RepairReply, RepairRequest } from "../protocol.ts";
import { ContainerRoot } from "./container-root.ts";
import { DeviceCgroup } from "./device-cgroup.ts";
import { isStandard } from "./device-number.ts";
import type { DeviceRules } from "./device-program.ts";
import { Directory } from "./directory.ts";
import type { ContainerRecord, RecordedNode } from "./records.ts";

export interface RepairContext {
  readonly container: ContainerDetails;
  /** What was done to the container before. It is changed in place. */
  readonly record: ContainerRecord;
  /** Called before each change, so that a crash cannot leave access that is not on record. */
  readonly saveRecord: () => void;
  /** Throws unless the container holds the devices. */
  readonly checkHolding: () => Promise<void>;
}

/** Takes away the nodes that a container has lost, and only then gives it the new ones. */
export async function repair(request: RepairRequest, context: RepairContext): Promise<RepairReply> {
  const { container, record, saveRecord, checkHolding } = context;
  const earlier = record.resources[request.resource];
  const paths = [...new Set([...(earlier?.paths ?? []), ...request.paths])];
  const initial = container.nodes.filter(({ path }) => paths.includes(path));
  // A path that the container has been started with, but that is new to this resource, still has its first node.
  const had = [...(earlier?.nodes ?? []), ...initial.filter(({ path }) => !earlier?.paths.includes(path))];
  // An unplug may have overtaken the request, which must not lift the fence that followed.
  const wanted = request.nodes.filter(
    ({ hostPath, inode }) => inode === undefined || statSync(hostPath, { throwIfNoEntry: false })?.ino === inode,
  );
  const isWanted = ({ path, number }: RecordedNode): boolean =>
    wanted.some((node) => node.containerPath === path && node.number === number);
  const kept = had.filter(isWanted);
  const lost = [...had, ...initial].filter((node) => !isWanted(node));

  using process = Directory.open(`/proc/${container.pid}`);
  const cgroup = new DeviceCgroup(process, container.id);
  using root = new ContainerRoot(process);
  const errors: string[] = [];
  const attempt = (step: () => void): boolean => {
    try {
      step();
      return true;
    } catch (error) {
      errors.push(messageOf(error));
      return false;
    }
  };
  const setNodes = (nodes: readonly RecordedNode[]): void => {
    record.resources[request.resource] = {
      paths,
      nodes: nodes.map(({ path, number, access }) => ({ path, number, access })),
    };
    record.numbers = [...new Set([...record.numbers, ...[...had, ...nodes].map(({ number }) => number)])];
    saveRecord();
    if (!container.isPrivileged) cgroup.apply(rulesFor(container, record));
  };

  const isDenied = attempt(() => setNodes(kept));
  // In a user namespace each node is a mount, and a node made in its place could not be opened.
  const removals = container.hasUserNamespace
    ? []
    : lost.map(({ path, number }) => attempt(() => root.removeNode(path, number)));
  const isFenced = isDenied && !(container.isPrivileged && removals.includes(false));

  const gained = wanted.filter((node) => !kept.some(({ path }) => path === node.containerPath));
  try {
    if (gained.length > 0 && isDenied) {
      if (container.hasUserNamespace)
        throw new Error("no device file can be made in a container with a user namespace");
      await checkHolding();
      const nodes = gained.map((node) => nodeFor(node, initial));
      setNodes([...kept, ...nodes]);
      // On failure the numbers are taken back, and the next request tries again.
      const made = nodes.filter((node) => attempt(() => root.putNode(node.path, node.number, node)));
      if (made.length < nodes.length) setNodes([...kept, ...made]);
    }
  } catch (error) {
    errors.push(messageOf(error));
  }
  return { isFenced, error: errors[0], mayRevert: cgroup.mayRevert };
}

/** The new node gets no access that the container was not started with for this resource, and the same owner. */
function nodeFor(node: RepairRequest["nodes"][number], initial: readonly InitialNode[]): InitialNode {
  const { containerPath: path, hostPath, number, permissions, owner } = node;
  const stats = statSync(hostPath);
  if (!isNode(stats) || numberOf(stats) !== number) throw new Error(`${hostPath} has changed again`);
  const first = initial.find((one) => one.path === path);
  const granted = (first ? [first] : initial).map(({ access }) => access).join("");
  const access = [..."rwm"].filter((letter) => permissions.includes(letter) && granted.includes(letter)).join("");
  if (!access) throw new Error("the container was started with no such access to a device file of this resource");
  // The runtime may have made the container's user the owner of all its nodes.
  const like = first ?? initial.find((one) => one.uid);
  const [uid, gid] = [owner?.uid ?? like?.uid ?? stats.uid, owner?.gid ?? like?.gid ?? stats.gid];
  return { path, number, access, uid, gid, mode: owner?.mode ?? like?.mode ?? stats.mode };
}

/** The access to every number that a resource has or has had. One that the container has for another reason stays. */
function rulesFor({ nodes: initial }: ContainerDetails, { resources, numbers }: ContainerRecord): DeviceRules {
  const managed = Object.values(resources);
  const others = initial.filter(({ path }) => !managed.some(({ paths }) => paths.includes(path)));
  const nodes = [...others, ...managed.flatMap(({ nodes }) => nodes)];
  const accessTo = (number: string): string =>
    [..."rwm"]
      .filter((letter) => nodes.some((node) => node.number === number && node.access.includes(letter)))
      .join("");
  return new Map(numbers.filter((number) => !isStandard(number)).map((number) => [number, accessTo(number)]));
}
