import { dirname } from "node:path";
import { listDirectory } from "../../runtime/async-files.ts";
import { devpathBehind, type Roots, SysDevice } from "./sys-device.ts";
import { stablePortOf, usbDeviceOf, usbInterfaceOf } from "./usb.ts";

/** Buses whose device names are addresses, fixed by wiring or firmware. */
const FIXED_BUSES = ["pci", "platform", "amba", "pnp", "acpi", "vmbus"];
/** Attributes by which a driver itself numbers the nodes of one device. */
const ORDINALS = ["port_number", "index", "partition"];

/** Identifies a physical device in ways that are stable across replugs and reboots. */
export interface DeviceLocation {
  /** The hardware's serial number, with a prefix such as `usb-`, if it has one. */
  readonly serial?: string;
  /** The hardware's USB port or bus address, with a prefix such as `pci-`. */
  readonly port: string;
  /** Which function or partition of that hardware this is, such as `if00-ttyUSB`; empty for the whole. */
  readonly part: string;
}

export interface Description {
  /** Absent for a virtual device. */
  readonly location?: DeviceLocation;
  readonly numaNodes: readonly number[];
  readonly attributes: Readonly<Record<string, string>>;
}

export const UNKNOWN: Description = { numaNodes: [], attributes: {} };

const descriptions = new WeakMap<SysDevice, Promise<Description>>();

export function describe(device: SysDevice): Promise<Description> {
  const description = descriptions.get(device) ?? read(device);
  descriptions.set(device, description);
  return description;
}

/** Describes what has a device number, such as `char/188:0`, just now. */
export async function describeNumber(roots: Roots, number: string): Promise<Description> {
  const devpath = await devpathBehind(`${roots.sys}/dev/${number}`);
  if (!devpath) return UNKNOWN;
  const isVirtual = /^\/devices\/virtual\/(?!nvme)/.test(devpath);
  return isVirtual ? { numaNodes: [], attributes: { devpath } } : describe(await SysDevice.open(roots, devpath));
}

async function read(device: SysDevice): Promise<Description> {
  const [usb, lineage] = [await usbDeviceOf(device), await device.lineage()];
  const pci = lineage.find(({ subsystem }) => subsystem === "pci");
  const value = async (of: SysDevice | undefined, name: string): Promise<string | undefined> =>
    (await of?.attribute(name))?.trim() || undefined;
  const disk = device.subsystem === "block" ? await diskOf(device) : undefined;
  const numaNode = Number(await value(pci, "numa_node"));

  const values = {
    subsystem: device.subsystem,
    devpath: device.devpath,
    driver: (await Promise.all(lineage.map((one) => one.driver()))).find(Boolean),
    vendor: usb ? await value(usb, "idVendor") : (await value(pci, "vendor"))?.replace("0x", ""),
    product: usb ? await value(usb, "idProduct") : (await value(pci, "device"))?.replace("0x", ""),
    manufacturer: await value(usb, "manufacturer"),
    model: await value(usb, "product"),
    serial: usb
      ? await value(usb, "serial")
      : ((await value(disk, "wwid")) ?? (await value(disk, "device/wwid")) ?? (await value(disk, "serial"))),
    port: usb && (await stablePortOf(usb)),
    pciAddress: usb ? undefined : pci?.name,
  };
  const attributes = Object.fromEntries(
    Object.entries(values).filter((entry): entry is [string, string] => !!entry[1]),
  );
  return {
    location: await locate(device, attributes, disk),
    numaNodes: numaNode >= 0 ? [numaNode] : [],
    attributes,
  };
}

async function diskOf(block: SysDevice): Promise<SysDevice | undefined> {
  return (await block.lineage())[(await block.attribute("partition")) ? 1 : 0];
}

async function locate(
  device: SysDevice,
  { serial, port }: Record<string, string>,
  disk: SysDevice | undefined,
): Promise<DeviceLocation | undefined> {
  const usb = await usbDeviceOf(device);
  if (usb) {
    const usbInterface = await usbInterfaceOf(device);
    const number = await usbInterface?.attribute("bInterfaceNumber");
    const part = [number && `if${number}`, await partBelow(usbInterface ?? usb, device)].filter(Boolean).join("-");
    return { serial: serial && `usb-${serial}`, port: `usb-${port}`, part };
  }
  const anchor = (await device.lineage()).find(
    ({ subsystem, name }) => FIXED_BUSES.includes(subsystem) && !name.endsWith(".auto"),
  );
  if (disk && (anchor || serial)) {
    // Each disk counts as separate hardware, although many share one controller.
    const place = anchor ? `${anchor.subsystem}-${anchor.name}-${await partBelow(anchor, disk)}` : `disk-${serial}`;
    const partition = await device.attribute("partition");
    return { serial: serial && `disk-${serial}`, port: place, part: partition ? `part${partition}` : "" };
  }
  return anchor && { port: `${anchor.subsystem}-${anchor.name}`, part: await partBelow(anchor, device) };
}

/** Names a device relative to its ancestor `anchor`: its kind, such as `ttyUSB`, then its ordinal at each level. */
async function partBelow(anchor: SysDevice, device: SysDevice): Promise<string> {
  if (device === anchor) return "";
  const lineage = await device.lineage();
  const steps = lineage
    .slice(
      0,
      lineage.findIndex(({ devpath }) => devpath === anchor.devpath),
    )
    .reverse();
  const ordinals = await Promise.all(steps.map(ordinalOf));
  // Only trailing zeros are dropped, so that `.0.1` differs from `.1`.
  const place = ordinals.map((ordinal) => `.${ordinal}`).join("");
  return stemOf(device) + place.replace(/(\.0)+$/, "");
}

/** The kernel name without its dynamically assigned number. */
function stemOf({ name, subsystem }: SysDevice): string {
  if (subsystem === "sound" && /C\d/.test(name)) return name.replace(/C\d+/, "");
  if (subsystem === "block") return /^(nvme|mmcblk|[shv]d|xvd|[a-z]+)/.exec(name)?.[0] ?? "";
  return name.replace(/\d+$/, "").replace(/^dvb\d+\./, "");
}

async function ordinalOf(step: SysDevice): Promise<string> {
  // A SCSI address is HOST:CHANNEL:TARGET:LUN. The host number is dropped, since it depends on probe order.
  const [, scsiAddress] = /^\d+:(\d+:\d+:\d+)$/.exec(step.name) ?? [];
  if (scsiAddress) return scsiAddress.replace(/^0:0:/, "");
  if (/^target\d/.test(step.name) || step.subsystem === "sound") return "0";
  for (const name of ORDINALS) {
    const ordinal = await step.attribute(name);
    if (ordinal && /^\d+$/.test(ordinal)) return ordinal;
  }
  // Otherwise its rank among its siblings, by kernel number.
  const stem = step.name.replace(/\d+$/, "");
  const numberOf = (name: string): number =>
    name.startsWith(stem) ? Number(name.slice(stem.length) || Number.NaN) : Number.NaN;
  return String(
    (await listDirectory(dirname(step.path))).filter((name) => numberOf(name) < numberOf(step.name)).length,
  );
}
