import { WITHHELD_DEVICES } from "../../config/akri-schema.ts";
import type { DeviceNode } from "../../model/device.ts";
import type { DiscoveredDevice } from "../../model/discovered.ts";
import { stat } from "../../runtime/files.ts";
import { instanceHash, instanceName } from "../names.ts";
import { type ParsedSpec, variablesFault } from "./parsed-spec.ts";

/** The kernel fixes these numbers, whatever a node is called. */
const DEVICE_NUMBERS = { "/dev/mem": 0x101, "/dev/kmem": 0x102, "/dev/port": 0x104 };

/** Each is a device in a list that the agent and kubelet both keep. */
const MAX_SLOTS = 20_000;

/** An Instance as this node would have it. */
export interface DesiredInstance {
  readonly name: string;
  readonly hash: string;
  readonly shared: boolean;
  readonly capacity: number;
  /** The device's, then the Configuration's. */
  readonly properties: Readonly<Record<string, string>>;
  readonly device: DiscoveredDevice;
}

export interface PlanInput {
  readonly configuration: string;
  readonly node: string;
  readonly recipe: ParsedSpec;
  readonly devices: readonly DiscoveredDevice[];
  readonly shared: boolean;
  readonly allowDevices: readonly string[];
  readonly previous: ReadonlyMap<string, DesiredInstance>;
}

/** Names the devices that may be served. The order in which they were found makes no difference. */
export function planInstances(input: PlanInput): { planned: DesiredInstance[]; warnings: string[] } {
  const { configuration, node, recipe, shared, allowDevices, previous } = input;
  const warnings: string[] = [];
  const usable = [...new Map(input.devices.map((device) => [device.id, device])).values()]
    .sort((one, other) => (one.id < other.id ? -1 : 1))
    .filter((device) => {
      const fault = withheldFault(device, allowDevices) ?? variablesFault(device.properties);
      if (fault) warnings.push(`${quote(device)} is withheld: ${fault}`);
      return !fault;
    });

  const byHash = Map.groupBy(usable, ({ id }) => instanceHash(id, shared ? undefined : node));
  const planned = [...byHash].flatMap(([hash, namesakes]): DesiredInstance[] => {
    const name = instanceName(configuration, hash);
    // Three bytes can collide. The name stays with the device that pods already know by it.
    const device = namesakes.find(({ id }) => id === previous.get(name)?.device.id) ?? namesakes[0];
    if (!device) return [];
    for (const loser of namesakes.filter((other) => other !== device)) {
      warnings.push(`${quote(loser)} is withheld: its Instance name, ${name}, is also that of ${quote(device)}`);
    }
    const properties = { ...device.properties, ...recipe.brokerProperties };
    const nodes = device.nodes.map((one) => linkedUnder(hash, one));
    return [{ name, hash, shared, capacity: recipe.capacity, properties, device: { ...device, nodes } }];
  });
  const most = Math.floor(MAX_SLOTS / Math.max(1, recipe.capacity));
  if (planned.length <= most) return { planned, warnings };
  const newcomersLast = planned.toSorted(
    (one, other) => Number(previous.has(other.name)) - Number(previous.has(one.name)),
  );
  const excess = `only ${most} of ${planned.length} devices are served, since a node has at most ${MAX_SLOTS} slots for a Configuration`;
  return { planned: newcomersLast.slice(0, most), warnings: [...warnings, excess] };
}

function linkedUnder(hash: string, node: DeviceNode): DeviceNode {
  return node.link === undefined ? node : { ...node, link: `${hash}-${node.link}` };
}

function withheldFault({ nodes, mounts }: DiscoveredDevice, allowed: readonly string[]): string | undefined {
  for (const { hostPath, containerPath } of [...nodes, ...mounts]) {
    const number = characterDeviceAt(hostPath);
    const withheld = WITHHELD_DEVICES.find((path) => path === containerPath || DEVICE_NUMBERS[path] === number);
    if (withheld && !allowed.includes(withheld)) return `the node's akri.allowDevices does not list ${withheld}`;
  }
  return undefined;
}

function characterDeviceAt(path: string): number | undefined {
  const stats = stat(path);
  return stats?.isCharacterDevice() ? stats.rdev : undefined;
}

function quote({ id }: DiscoveredDevice): string {
  return JSON.stringify(id.slice(0, 200));
}
