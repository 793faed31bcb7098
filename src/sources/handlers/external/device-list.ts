import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type DiscoveredDevice, isVariable } from "../../../model/discovered.ts";
import { type Device, DeviceSchema, DiscoverResponseSchema } from "../../../rpc/gen/discovery/v0_pb.ts";

const MAX_DEVICES = 1000;
/** Its ID, properties, mounts and nodes together. */
const MAX_FIELDS_PER_DEVICE = 10_000;
const MAX_ID_LENGTH = 1024;
const ABSOLUTE_PATH = /^\/\P{Cc}{0,4094}$/u;

/**
 * Takes a DiscoverResponse undecoded, and counts before it decodes: a megabyte holds half a million empty messages,
 * and decoding those would stall the agent for seconds.
 *
 * One bad device refuses the whole list, since leaving it out would take it from its pods. An error gives the device's
 * place and never its text, which may hold a credential.
 */
export function parseDeviceList(list: Uint8Array): DiscoveredDevice[] {
  const encoded = devicesIn(list, MAX_DEVICES + 1);
  if (encoded.length > MAX_DEVICES) throw new Error(`its list has too many devices: the limit is ${MAX_DEVICES}`);
  return encoded.map((bytes, index) => {
    const refusal = (fault: string): Error => new Error(`its list is invalid: device ${index + 1} ${fault}`);
    const device = decode(bytes);
    if (typeof device === "string") throw refusal(device);
    const fault = faultOf(device);
    if (fault) throw refusal(fault);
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

/** The bytes of each, as far as the `most`th. */
function devicesIn(list: Uint8Array, most: number): Uint8Array[] {
  const devices: Uint8Array[] = [];
  try {
    for (const reader = new BinaryReader(list); reader.pos < reader.len && devices.length < most; ) {
      const [number, type] = reader.tag();
      if (number !== DiscoverResponseSchema.field.devices.number) reader.skip(type, number);
      else if (type === WireType.LengthDelimited) devices.push(reader.bytes());
      else throw new Error("a device is no message");
    }
  } catch {
    throw new Error("its list is malformed");
  }
  return devices;
}

/** The device, or why it cannot be had. */
function decode(bytes: Uint8Array): Device | string {
  try {
    const reader = new BinaryReader(bytes);
    for (let count = 1; reader.pos < reader.len; count++) {
      if (count > MAX_FIELDS_PER_DEVICE) return `has more than ${MAX_FIELDS_PER_DEVICE} properties, mounts and nodes`;
      const [number, type] = reader.tag();
      reader.skip(type, number);
    }
    return fromBinary(DeviceSchema, bytes, { readUnknownFields: false });
  } catch {
    return "is malformed";
  }
}

function faultOf({ id, properties, mounts, deviceSpecs }: Device): string | undefined {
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
