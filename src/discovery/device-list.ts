import { fromBinary, type UnknownField } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type DiscoveredDevice, isVariable } from "../model/discovered.ts";
import { type Device, DeviceSchema, DiscoverResponseSchema } from "../rpc/gen/discovery/v0_pb.ts";

const MAX_DEVICES = 1000;
/** Its ID, properties, mounts and nodes together. */
const MAX_FIELDS_PER_DEVICE = 10_000;
const MAX_ID_LENGTH = 1024;
const ABSOLUTE_PATH = /^\/\P{Cc}{0,4094}$/u;

/**
 * Takes a DiscoverResponse's fields undecoded, and counts them first: a megabyte holds half a million empty messages,
 * and decoding those would stall the agent for seconds.
 *
 * One bad device refuses the whole list, since leaving it out would take it from its pods. An error gives the device's
 * place and never its text, which may hold a credential.
 */
export function parseDeviceList(fields: readonly UnknownField[]): DiscoveredDevice[] {
  const encoded = fields.filter(({ no }) => no === DiscoverResponseSchema.field.devices.number);
  if (encoded.length > MAX_DEVICES) {
    throw new Error(`its list has ${encoded.length} devices, and the limit is ${MAX_DEVICES}`);
  }
  return encoded.map((field, index) => {
    const refusal = (fault: string): Error => new Error(`its list is invalid: device ${index + 1} ${fault}`);
    const device = decode(field);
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

/** The device, or why it cannot be had. */
function decode({ wireType, data }: UnknownField): Device | string {
  if (wireType !== WireType.LengthDelimited) return "is malformed";
  try {
    const bytes = new BinaryReader(data).bytes();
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
