import type { ResourceSpec } from "../../config/config.ts";
import type { Device, DeviceNode } from "../../model/device.ts";
import { toDeviceId } from "../../model/names.ts";
import type { Description, DeviceLocation } from "./describe.ts";
import type { IdentityStore } from "./identity-store.ts";

/** These keep their first container path, which programs are configured with. Others are found through sysfs. */
const KEEP_FIRST_PATH = ["tty", "video4linux", "block"];

/** Something that a source matched, before it has an ID. */
export interface MatchedNode extends Description {
  /** Its name if it is virtual: its path without a leading /dev/. */
  readonly name: string;
  readonly nodes: readonly DeviceNode[];
  readonly unhealthyReason?: string;
  /** Its hardware keys. Without them, they are made from its nodes. */
  readonly hardware?: readonly string[];
}

type Identities = Pick<IdentityStore, "ownerOf" | "containerPathOf">;

const NO_IDENTITIES: Identities = { ownerOf: (_, [port]) => port, containerPathOf: (_, current) => current };

/**
 * Gives each match an ID that is independent of the kernel's numbering, and groups matches into devices by `group`. The
 * store is read only if a match needs it. While it cannot be, those matches are unhealthy and have no link, since their
 * IDs may be other devices'.
 */
export async function identify(
  found: readonly MatchedNode[],
  spec: ResourceSpec,
  store: IdentityStore,
): Promise<Device[]> {
  const needsStore = spec.ids !== "path" && found.some(({ location }) => location);
  const error = needsStore ? await store.load() : undefined;
  if (!error) return toDevices(found, spec, store);
  return toDevices(found, spec, NO_IDENTITIES).map((device) => {
    if (device.nodes.every(({ link }) => link === undefined)) return device;
    return { ...device, unhealthyReason: error, nodes: device.nodes.map(({ link: _, ...node }) => node) };
  });
}

function toDevices(
  found: readonly MatchedNode[],
  { ids, group, paths }: ResourceSpec,
  identities: Identities,
): Device[] {
  const located =
    ids === "path" ? [] : found.map(({ location }) => location).filter((location) => location !== undefined);
  if (located.length === 0 && group === "none") return found.map(namedDevice);
  const owners = new Map<string | undefined, string | undefined>();
  for (const [serial, locations] of Map.groupBy(located, ({ serial }) => serial)) {
    const ports = [...new Set(locations.map(({ port }) => port))];
    if (serial && ids === "serial") owners.set(serial, identities.ownerOf(serial, ports));
  }
  const unitIdOf = ({ serial, port }: DeviceLocation): string =>
    serial && owners.get(serial) === port ? serial : port;

  const taken = new Set<string>();
  const members = found.map((match) => {
    const { location, name, attributes } = match;
    if (!location || ids === "path") {
      const id = toDeviceId(name);
      return { match, id, unitId: location?.port ?? name, nodes: match.nodes };
    }
    const unitId = unitIdOf(location);
    const stable = toDeviceId([unitId, location.part].filter(Boolean).join("-"));
    // If two device nodes get the same stable ID, the second has its kernel name appended.
    const id = taken.has(stable) ? toDeviceId(`${stable}-${name}`) : stable;
    taken.add(id);
    const keepsPath = KEEP_FIRST_PATH.includes(attributes.subsystem ?? "");
    const nodes = match.nodes.map((node, index): DeviceNode => {
      if (index > 0) return node.link ? { ...node, link: `${id}-${node.link}`, followsName: true } : node;
      // A path that the config spells out, or that udev has made of a serial or a port, is the one that is meant.
      if (name.includes("/by-") || paths?.includes(node.hostPath)) return { ...node, link: id };
      if (!keepsPath) return { ...node, link: id, followsName: true };
      return { ...node, link: id, containerPath: identities.containerPathOf(id, node.containerPath) };
    });
    return { match, id, unitId, nodes };
  });

  const groups = Map.groupBy(members, ({ id, unitId }) =>
    group === "all" ? "all" : group === "hardware" ? toDeviceId(unitId) : id,
  );
  return Array.from(groups, ([id, parts]) => ({
    id,
    unhealthyReason: parts.find(({ match }) => match.unhealthyReason)?.match.unhealthyReason,
    numaNodes: [...new Set(parts.flatMap(({ match }) => match.numaNodes))],
    attributes: parts[0]?.match.attributes ?? {},
    nodes: parts.flatMap(({ nodes }) => nodes),
    hardware: parts[0]?.match.hardware && parts.flatMap(({ match }) => match.hardware ?? []),
  }));
}

const namedDevices = new WeakMap<MatchedNode, Device>();

/** A match that a source keeps between scans gives the same object, so that what was derived from it can be kept too. */
function namedDevice(match: MatchedNode): Device {
  const { name, unhealthyReason, numaNodes, attributes, nodes, hardware } = match;
  return namedDevices.getOrInsertComputed(match, () => ({
    id: toDeviceId(name),
    unhealthyReason,
    numaNodes,
    attributes,
    nodes,
    hardware,
  }));
}
