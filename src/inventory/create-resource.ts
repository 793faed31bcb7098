import { basename } from "node:path";
import type { ResourceSpec } from "../config/config.ts";
import type { Links } from "../kubelet/links.ts";
import { withDistinctPaths } from "../model/container-paths.ts";
import { type ContainerEdits, type Device, type DeviceNode, NO_EDITS } from "../model/device.ts";
import { placeReplicas } from "../model/placement.ts";
import type { Resource } from "../model/resource.ts";
import { createSlots } from "../model/slots.ts";
import { printable } from "../runtime/text.ts";
import type { Source } from "../sources/source.ts";

/** Builds the snapshot that the backends serve. Throws if the device list would be too large for kubelet. */
export function createResource(
  spec: ResourceSpec,
  devices: readonly Device[],
  links: Links,
  source?: Source,
): Resource {
  const { name, api, socket, registration: route, checkBeforeStart, placement } = spec;
  const slots = createSlots(devices, spec.replicas, spec.replicaIds);
  return {
    name,
    api,
    socket,
    route,
    devices,
    slots,
    checkBeforeStart,
    allocate: (granted) => withExtras(spec, granted, source?.edits?.(granted) ?? nodesOf(spec, granted, links)),
    prefer:
      placement === "none"
        ? undefined
        : (choice) => source?.prefer?.(slots, choice) ?? placeReplicas(slots, choice, placement),
  };
}

function nodesOf(spec: ResourceSpec, granted: readonly Device[], links: Links): ContainerEdits {
  // A CDI spec is rewritten at a replug, so it need not depend on the state directory.
  const hostPathOf = (node: DeviceNode): string => (spec.api === "dra" ? node.hostPath : links.hostPathOf(node));
  const nodes = [...new Set(granted)]
    .flatMap((device) => device.nodes)
    .map((node) => ({ ...node, hostPath: hostPathOf(node), containerPath: containerPathOf(spec, node) }));
  return withDistinctPaths({ ...NO_EDITS, nodes });
}

function withExtras(spec: ResourceSpec, granted: readonly Device[], edits: ContainerEdits): ContainerEdits {
  const extra = spec.extraDevices.map((path) => ({ hostPath: path, containerPath: path, permissions: "rw" }));
  const fromAttributes = Object.entries(spec.envFromAttributes).map(([variable, attribute]) => [
    variable,
    [...new Set(granted)].map(({ attributes }) => printable(attributes[attribute] ?? "")).join(),
  ]);
  return {
    ...edits,
    nodes: [...edits.nodes, ...extra].map((node) => ({ ...node, permissions: spec.permissions ?? node.permissions })),
    mounts: [...edits.mounts, ...spec.mounts],
    env: { ...edits.env, ...Object.fromEntries(fromAttributes), ...spec.env },
  };
}

function containerPathOf({ containerPath }: ResourceSpec, node: DeviceNode): string {
  if (containerPath === undefined) return node.containerPath;
  return containerPath.endsWith("/") ? containerPath + basename(node.containerPath) : containerPath;
}
