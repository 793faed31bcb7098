import type { ResourceSpec } from "../../config/config.ts";
import type { Device, DeviceNode } from "../../model/device.ts";
import { toDeviceId } from "../../model/names.ts";
import type { Description, Whereabouts } from "./describe.ts";
import type { IdentityStore } from "./identity-store.ts";

/** Programs open these by a path that they are told. Libraries work out the paths of the others from sysfs. */
const KEEP_FIRST_PATH = ["tty", "video4linux", "block"];

/** Something that a source matched, before it has an ID. */
export interface MatchedNode extends Description {
  /** What it goes by if it is virtual: its path, less any leading /dev/. */
  readonly name: string;
  readonly nodes: readonly DeviceNode[];
  readonly fault?: string;
  /** Its hardware keys. Without them, they are made from its nodes. */
  readonly hardware?: readonly string[];
}

/** Gives each match an ID that outlives the kernel's numbering, and joins matches into devices as `group` says. */
export function identify(found: readonly MatchedNode[], { ids, group }: ResourceSpec, memory: IdentityStore): Device[] {
  const located = found.flatMap(({ whereabouts }) => (whereabouts && ids !== "path" ? whereabouts : []));
  const owners = new Map<string | undefined, string | undefined>();
  for (const [serial, places] of Map.groupBy(located, ({ serial }) => serial)) {
    const ports = [...new Set(places.map(({ port }) => port))];
    if (serial && ids === "serial") owners.set(serial, memory.ownerOf(serial, ports));
  }
  const hardwareOf = ({ serial, port }: Whereabouts): string => (serial && owners.get(serial) === port ? serial : port);

  const taken = new Set<string>();
  const members = found.map((match) => {
    const { whereabouts, name, attributes } = match;
    if (!whereabouts || ids === "path") {
      const id = toDeviceId(name);
      return { match, id, hardware: whereabouts?.port ?? name, nodes: match.nodes };
    }
    const hardware = hardwareOf(whereabouts);
    const stable = toDeviceId([hardware, whereabouts.part].filter(Boolean).join("-"));
    // A driver that numbers its nodes in some unforeseen way must still not lose one.
    const id = taken.has(stable) ? toDeviceId(`${stable}-${name}`) : stable;
    taken.add(id);
    const keepsPath = KEEP_FIRST_PATH.includes(attributes.subsystem ?? "") && !name.includes("/by-");
    const nodes = match.nodes.map((node, index) =>
      index > 0
        ? node
        : {
            ...node,
            link: id,
            containerPath: keepsPath ? memory.containerPathOf(id, node.containerPath) : node.containerPath,
          },
    );
    return { match, id, hardware, nodes };
  });

  const groups = Map.groupBy(members, ({ id, hardware }) =>
    group === "all" ? "all" : group === "hardware" ? toDeviceId(hardware) : id,
  );
  return Array.from(groups, ([id, parts]) => ({
    id,
    unhealthyReason: parts.find(({ match }) => match.fault)?.match.fault,
    numaNodes: [...new Set(parts.flatMap(({ match }) => match.numaNodes))],
    attributes: parts[0]?.match.attributes ?? {},
    nodes: parts.flatMap(({ nodes }) => nodes),
    hardware: parts[0]?.match.hardware && parts.flatMap(({ match }) => match.hardware ?? []),
  }));
}
