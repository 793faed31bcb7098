import { WITHHELD_DEVICES } from "../../config/akri-schema.ts";
import type { DeviceNode } from "../../model/device.ts";
import type { DiscoveredDevice } from "../../model/discovered.ts";
import { FLAPPING } from "../../sources/flap-damper.ts";
import { instanceHash, instanceName } from "../names.ts";
import type { Inspection, Inspections } from "./inspection.ts";
import { type ParsedSpec, variablesError } from "./parsed-spec.ts";

/** The kernel's fixed device numbers, which identify these devices under any file name. */
const DEVICE_NUMBERS = { "/dev/mem": 0x101, "/dev/kmem": 0x102, "/dev/port": 0x104 };

/** The limit per Configuration. Each Instance costs a socket and a connection with kubelet. */
const MAX_DEVICES = 1000;
/** The limit per Configuration. Each slot is a device that both the agent and kubelet keep in memory. */
const MAX_SLOTS = 20_000;

/** The Instance that this node wants for one discovered device. */
export interface DesiredInstance {
  readonly name: string;
  readonly hash: string;
  readonly shared: boolean;
  readonly capacity: number;
  /** The device's properties, overridden by the Configuration's `brokerProperties`. */
  readonly properties: Readonly<Record<string, string>>;
  readonly device: DiscoveredDevice;
  readonly hardware: readonly string[];
  /** Set while the device keeps coming and going. Its Instance stays as it is, and its slots are unhealthy. */
  readonly flapping?: boolean;
}

export interface DesiredInstancesInput {
  readonly configuration: string;
  readonly node: string;
  readonly spec: ParsedSpec;
  readonly devices: readonly DiscoveredDevice[];
  readonly inspections: Inspections;
  readonly shared: boolean;
  readonly allowDevices: readonly string[];
  readonly previous: ReadonlyMap<string, DesiredInstance>;
  /** By ID, the flapping devices as they were when they began to flap. */
  readonly flapping: ReadonlyMap<string, DiscoveredDevice>;
  /** Past a limit, the Instances with the lowest rank are served. */
  readonly rank: (name: string) => number;
}

/** Makes an Instance of each device that may be offered. The result does not depend on the order of the devices. */
export function desiredInstances(input: DesiredInstancesInput): { desired: DesiredInstance[]; warnings: string[] } {
  const { configuration, node, spec, shared, allowDevices, previous, flapping, inspections } = input;
  const warnings: string[] = [];
  const byId = new Map(input.devices.map((device) => [device.id, device]));
  for (const [id, device] of flapping) {
    // Only its nodes follow each scan, so that its links never lead to other hardware.
    byId.set(id, { ...device, nodes: byId.get(id)?.nodes ?? [] });
    warnings.push(`${quote(device)} is withheld: ${FLAPPING}`);
  }
  const usable = [...byId.values()]
    .sort((one, other) => (one.id < other.id ? -1 : 1))
    .filter((device) => {
      const error =
        withheldReason(device, inspections.get(device.id), allowDevices) ?? variablesError(device.properties);
      if (error) warnings.push(`${quote(device)} is withheld: ${error}`);
      return !error;
    });

  const byHash = Map.groupBy(usable, ({ id }) => instanceHash(id, shared ? undefined : node));
  const desired = [...byHash].flatMap(([hash, colliding]): DesiredInstance[] => {
    const name = instanceName(configuration, hash);
    // The hash has three bytes, so two devices can get one name. The device that already has the name keeps it.
    const device = colliding.find(({ id }) => id === previous.get(name)?.device.id) ?? colliding[0];
    if (!device) return [];
    for (const loser of colliding.filter((other) => other !== device)) {
      warnings.push(`${quote(loser)} is withheld: its Instance name, ${name}, is also that of ${quote(device)}`);
    }
    const properties = { ...device.properties, ...spec.brokerProperties };
    const nodes = device.nodes.map((one) => linkedUnder(hash, one));
    const instance = { name, hash, shared, capacity: spec.capacity, properties, device: { ...device, nodes } };
    if (flapping.has(device.id)) return [{ ...instance, hardware: [], flapping: true }];
    return [{ ...instance, hardware: inspections.get(device.id)?.hardware ?? [] }];
  });
  const most = Math.min(MAX_DEVICES, Math.floor(MAX_SLOTS / Math.max(1, spec.capacity)));
  if (desired.length <= most) return { desired, warnings };
  const ranked = desired.toSorted((one, other) => input.rank(one.name) - input.rank(other.name));
  const excess = `only ${most} of ${desired.length} devices are served, since a node has at most ${MAX_DEVICES} devices and ${MAX_SLOTS} slots for a Configuration`;
  return { desired: ranked.slice(0, most), warnings: [...warnings, excess] };
}

function linkedUnder(hash: string, node: DeviceNode): DeviceNode {
  return node.link === undefined ? node : { ...node, link: `${hash}-${node.link}` };
}

function withheldReason(
  { nodes, mounts }: DiscoveredDevice,
  inspection: Inspection | undefined,
  allowed: readonly string[],
): string | undefined {
  const places = [...nodes, ...mounts].map(({ containerPath }) => containerPath);
  const withheld = WITHHELD_DEVICES.find(
    (path) => !allowed.includes(path) && (places.includes(path) || inspection?.numbers.includes(DEVICE_NUMBERS[path])),
  );
  return withheld ? `the node's akri.allowDevices does not list ${withheld}` : inspection?.error;
}

function quote({ id }: DiscoveredDevice): string {
  return JSON.stringify(id.slice(0, 200));
}
