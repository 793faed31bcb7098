import { create, toBinary } from "@bufbuild/protobuf";
import { WireType } from "@bufbuild/protobuf/wire";
import type { Device } from "../model/device.ts";
import type { Resource, Slots } from "../model/resource.ts";
import { type ListAndWatchResponse, ListAndWatchResponseSchema } from "../rpc/gen/deviceplugin/v1beta1_pb.ts";

// Encoding 10,000 devices takes longer than all else in a registration, so each is encoded only once. That works because
// the encodings of two protobuf lists, one after the other, are the encoding of the joined list.

const encodedDevices = new WeakMap<Device, { readonly ids: string; readonly bytes: Uint8Array }>();
const encodedLists = new WeakMap<Slots, Uint8Array>();

/** The ListAndWatch message for these slots. It holds them as encoded bytes, which the library writes as they are. */
export function toDeviceList({ slots }: Pick<Resource, "slots">): ListAndWatchResponse {
  const bytes = encodedLists.getOrInsertComputed(slots, encodeSlots);
  const list = create(ListAndWatchResponseSchema);
  // The first byte is the tag of the first entry, which the library writes itself.
  const entries = {
    no: ListAndWatchResponseSchema.field.devices.number,
    wireType: WireType.LengthDelimited,
    data: bytes.subarray(1),
  };
  return bytes.length > 0 ? { ...list, $unknown: [entries] } : list;
}

export function haveSameList(one: Resource, other: Resource): boolean {
  if (one.slots.size !== other.slots.size || one.resendCount !== other.resendCount) return false;
  return one.slots.entries().every(([id, device]) => {
    const counterpart = other.slots.get(id);
    if (!counterpart || counterpart === device) return counterpart;
    return healthOf(counterpart) === healthOf(device) && Bun.deepEquals(counterpart.numaNodes, device.numaNodes);
  });
}

function encodeSlots(slots: Slots): Uint8Array {
  const parts: Uint8Array[] = [];
  for (const [device, ids] of Map.groupBy(slots.keys(), (id) => slots.get(id) as Device)) {
    const known = encodedDevices.get(device);
    const encoded = known?.ids === ids.join() ? known : { ids: ids.join(), bytes: encodeReplicas(device, ids) };
    if (encoded !== known) encodedDevices.set(device, encoded);
    parts.push(encoded.bytes);
  }
  return Buffer.concat(parts);
}

function encodeReplicas(device: Device, ids: readonly string[]): Uint8Array {
  const { numaNodes } = device;
  const topology = numaNodes.length > 0 ? { nodes: numaNodes.map((node) => ({ ID: BigInt(node) })) } : undefined;
  const devices = ids.map((ID) => ({ ID, health: healthOf(device), topology }));
  return toBinary(ListAndWatchResponseSchema, create(ListAndWatchResponseSchema, { devices }));
}

function healthOf({ unhealthyReason }: Device): string {
  return unhealthyReason === undefined ? "Healthy" : "Unhealthy";
}
