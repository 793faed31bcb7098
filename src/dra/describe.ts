import type { Device } from "../model/device.ts";
import { toDnsLabel } from "../model/names.ts";
import type { Slots } from "../model/resource.ts";
import type { SliceDevice } from "./objects.ts";

const MAX_TEXT_BYTES = 64;

/**
 * Every device has these attributes, empty if unknown, because a selector that reads a missing
 * attribute fails the whole allocation.
 */
const ALWAYS = ["vendor", "product", "manufacturer", "model", "serial", "port", "pciAddress", "subsystem", "driver"];
const WHERE_KNOWN = ["uuid", "index", "migProfile", "driverVersion"];

/** The devices that the scheduler may allocate: one for each replica of a healthy device, sorted by name. */
export function sliceDevicesOf(slots: Slots): SliceDevice[] {
  return [...slots]
    .filter(([, { unhealthyReason }]) => unhealthyReason === undefined)
    .map(([id, device]) => describe(toDnsLabel(id), device))
    .sort((one, other) => (one.name < other.name ? -1 : 1));
}

function describe(name: string, { id, attributes, numaNodes }: Device): SliceDevice {
  const keys = [...ALWAYS, ...WHERE_KNOWN.filter((key) => key in attributes)];
  // A text that is too long is left empty. Cut short, it could match a selector that the whole text does not.
  const text = (value = ""): { string: string } => ({
    string: Buffer.byteLength(value) <= MAX_TEXT_BYTES ? value.toWellFormed() : "",
  });
  const memoryMiB = Number(attributes.memoryMiB);
  return {
    name,
    attributes: {
      id: text(id),
      ...Object.fromEntries(keys.map((key) => [key, text(attributes[key])])),
      numaNode: { int: numaNodes[0] ?? -1 },
    },
    ...(memoryMiB > 0 && { capacity: { memory: { value: quantityOf(memoryMiB) } } }),
  };
}

/** Uses the canonical form that the server stores, so that a stored slice compares equal to the desired one. */
function quantityOf(mebibytes: number): string {
  if (mebibytes % 1024 ** 2 === 0) return `${mebibytes / 1024 ** 2}Ti`;
  return mebibytes % 1024 === 0 ? `${mebibytes / 1024}Gi` : `${mebibytes}Mi`;
}
