import { basename } from "node:path";
import type { ResourceSpec } from "../config/config.ts";
import { withDistinctPaths } from "../model/container-paths.ts";
import { type ContainerEdits, type Device, type DeviceNode, NO_EDITS } from "../model/device.ts";
import { placeReplicas } from "../model/placement.ts";
import type { Resource } from "../model/resource.ts";
import { createSlots } from "../model/slots.ts";
import { printable } from "../runtime/text.ts";
import type { Source } from "../sources/source.ts";

/** Turns the edits into an Allocate reply that stays right after a replug, since kubelet replays it. */
export type MakeReply = (granted: readonly Device[], edits: ContainerEdits) => ReturnType<Resource["allocate"]>;

/** Builds the snapshot that the backends serve. Throws if the device list would be too large for kubelet. */
export function createResource(
  spec: ResourceSpec,
  devices: readonly Device[],
  source?: Source,
  makeReply?: MakeReply,
): Resource {
  const { name, api, socket, registration: route, checkBeforeStart, placement, onReplug = "repair" } = spec;
  const slots = createSlots(devices, spec.replicas, spec.replicaIds);
  const edits = (granted: readonly Device[]): ContainerEdits =>
    withExtras(spec, granted, source?.edits?.(granted) ?? nodesOf(spec, granted));
  // A claim's CDI spec is rewritten at a replug, and a source with edits of its own has made a reply already.
  const needsReply = makeReply && api !== "dra" && !source?.edits;
  const idsArePlaces = source?.edits !== undefined || (spec.ids === "path" && spec.group !== "all");
  return {
    name,
    api,
    socket,
    route,
    devices,
    slots,
    checkBeforeStart,
    ...(!spec.nvidia && !spec.isolatedCpus && { edits, replug: { onReplug, idsArePlaces } }),
    allocate: (granted) => (needsReply ? makeReply(granted, edits(granted)) : edits(granted)),
    prefer:
      placement === "none"
        ? undefined
        : (choice) => source?.prefer?.(slots, choice) ?? placeReplicas(slots, choice, placement),
  };
}

function nodesOf(spec: ResourceSpec, granted: readonly Device[]): ContainerEdits {
  const nodes = [...new Set(granted)].flatMap((device) => device.nodes).map((node) => atContainerPath(spec, node));
  const edits = withDistinctPaths({ ...NO_EDITS, nodes });
  const symlinks = new Map(granted.flatMap(({ symlinks = [] }) => symlinks.map(({ path, target }) => [path, target])));
  if (symlinks.size === 0) return edits;
  const inContainer = (target: string): string =>
    edits.nodes.find(({ hostPath }) => hostPath === target)?.containerPath ?? target;
  return { ...edits, symlinks: Array.from(symlinks, ([path, target]) => ({ path, target: inContainer(target) })) };
}

function withExtras(spec: ResourceSpec, granted: readonly Device[], edits: ContainerEdits): ContainerEdits {
  const extra = spec.extraDevices.map((path) => ({ hostPath: path, containerPath: path, permissions: "rw" }));
  const fromAttributes = Object.entries(spec.envFromAttributes).map(([variable, attribute]) => [
    variable,
    [...new Set(granted)].map(({ attributes }) => printable(attributes[attribute] ?? "")).join(),
  ]);
  const mode = spec.owner?.mode ? Number.parseInt(spec.owner.mode.slice(-3), 8) : undefined;
  const owner = spec.owner && { ...spec.owner, mode };
  return {
    ...edits,
    nodes: [...edits.nodes, ...extra].map((node) => ({
      ...node,
      permissions: spec.permissions ?? node.permissions,
      ...(owner && { owner }),
    })),
    mounts: [...edits.mounts, ...spec.mounts],
    env: { ...edits.env, ...Object.fromEntries(fromAttributes), ...spec.env },
  };
}

function atContainerPath({ containerPath }: ResourceSpec, node: DeviceNode): DeviceNode {
  if (containerPath === undefined) return node;
  if (containerPath.endsWith("/")) return { ...node, containerPath: containerPath + basename(node.containerPath) };
  return { ...node, containerPath, followsName: false };
}
