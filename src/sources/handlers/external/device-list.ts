import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type DiscoveredDevice, isVariable } from "../../../model/discovered.ts";
import { type Device, type DiscoverResponse, DiscoverResponseSchema } from "../../../rpc/gen/discovery/v0_pb.ts";

const MAX_DEVICES = 1000;
/** A device's ID, properties, mounts and device nodes together. */
const MAX_FIELDS_PER_DEVICE = 10_000;
const MAX_ID_LENGTH = 1024;
const ABSOLUTE_PATH = /^\/\P{Cc}{0,4094}$/u;

/** Its message gives a device's position and never its text, which may hold a credential. */
export class InvalidList extends Error {}

/**
 * Counts the parts of an encoded DiscoverResponse, and throws if there are too many. A megabyte holds half a million
 * empty messages, and decoding those would stall the agent for seconds.
 */
export function checkEncodedList(list: Uint8Array): void {
  const devices = devicesIn(list, MAX_DEVICES + 1);
  if (devices.length > MAX_DEVICES) throw new InvalidList(`its list has too many devices: the limit is ${MAX_DEVICES}`);
  for (const [index, device] of devices.entries()) refuseIf(problemWithEncoded(device), index);
}

/** One invalid device fails the whole list, since leaving it out would take it from its pods. */
export function parseDeviceList({ devices }: DiscoverResponse): DiscoveredDevice[] {
  return devices.map((device, index) => {
    refuseIf(problemWith(device), index);
    return {
      id: device.id,
      properties: { ...device.properties },
      mounts: device.mounts.map(({ hostPath, containerPath, readOnly }) => ({ hostPath, containerPath, readOnly })),
      nodes: device.deviceSpecs.map(({ hostPath, containerPath, permissions }) => ({
        hostPath,
        containerPath,
        permissions: permissions || "rw",
      })),
    };
  });
}

function refuseIf(problem: string | undefined, index: number): void {
  if (problem) throw new InvalidList(`its list is invalid: device ${index + 1} ${problem}`);
}

/** The encoded devices of a list, up to `limit` of them. */
function devicesIn(list: Uint8Array, limit: number): Uint8Array[] {
  const devices: Uint8Array[] = [];
  try {
    for (const reader = new BinaryReader(list); reader.pos < reader.len && devices.length < limit; ) {
      const [number, type] = reader.tag();
      if (number !== DiscoverResponseSchema.field.devices.number) reader.skip(type, number);
      else if (type === WireType.LengthDelimited) devices.push(reader.bytes());
      else throw new Error("a device is no message");
    }
  } catch {
    throw new InvalidList("its list is malformed");
  }
  return devices;
}

function problemWithEncoded(device: Uint8Array): string | undefined {
  try {
    const reader = new BinaryReader(device);
    for (let count = 1; reader.pos < reader.len; count++) {
      if (count > MAX_FIELDS_PER_DEVICE)
        return `has more than ${MAX_FIELDS_PER_DEVICE} properties, mounts and device files`;
      const [number, type] = reader.tag();
      reader.skip(type, number);
    }
    return undefined;
  } catch {
    return "is malformed";
  }
}

function problemWith({ id, properties, mounts, deviceSpecs }: Device): string | undefined {
  if (id === "") return "has no id";
  if (id.length > MAX_ID_LENGTH) return `has an id of more than ${MAX_ID_LENGTH} characters`;
  if (!Object.entries(properties).every(([name, value]) => isVariable(name, value))) {
    return "has a property that cannot be passed as a variable";
  }
  const paths = [...mounts, ...deviceSpecs].flatMap(({ hostPath, containerPath }) => [hostPath, containerPath]);
  if (!paths.every((path) => ABSOLUTE_PATH.test(path))) return "has a path that is not a plain absolute one";
  if (!deviceSpecs.every(({ permissions }) => /^[rwm]{0,3}$/.test(permissions))) {
    return "has permissions that are not letters from rwm";
  }
  return undefined;
}
