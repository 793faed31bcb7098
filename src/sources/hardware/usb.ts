import type { UsbSelector } from "../../config/hardware-schema.ts";
import { type Clause, Rule, type Values } from "./rule.ts";
import type { SysDevice } from "./sys-device.ts";

const SUPER_SPEED_MBPS = 5000;

/** A device is named BUS-PORT.PORT, a root hub usbBUS, and an interface DEVICE:CONFIGURATION.NUMBER. */
function isUsbDevice(device: SysDevice): boolean {
  return /^(\d+-[\d.]+|usb\d+)$/.test(device.name) && device.subsystem === "usb";
}

/** The nearest USB device at or above this one. Hubs further up are ignored, since their IDs are not this device's. */
export async function usbDeviceOf(device: SysDevice): Promise<SysDevice | undefined> {
  return (await device.lineage()).find(isUsbDevice);
}

export async function usbInterfaceOf(device: SysDevice): Promise<SysDevice | undefined> {
  const nearest = (await device.lineage()).find(({ subsystem }) => subsystem === "usb");
  return nearest && !isUsbDevice(nearest) ? nearest : undefined;
}

/** The controller and the chain of ports. Bus numbers are left out, since they follow the order of probing. */
export async function stablePortOf(usb: SysDevice): Promise<string> {
  const rootHub = (await usb.lineage()).find((device) => device.name.startsWith("usb") && isUsbDevice(device));
  const controller = (await rootHub?.lineage())?.slice(1).find(({ name }) => !name.endsWith(".auto"));
  // One controller has a second root hub for USB 3, with port numbers of its own.
  const superSpeed = Number(await rootHub?.attribute("speed")) >= SUPER_SPEED_MBPS;
  return `${controller?.name ?? "root"}${superSpeed ? "-ss" : ""}-${usb.name.split("-")[1] ?? 0}`;
}

export function usbRule(selector: UsbSelector): Rule {
  const { vendor, product, serial, port, subsystem = "usb" } = selector;
  const attribute = (find: typeof usbDeviceOf, name: string) => async (device: SysDevice) => {
    const value = await (await find(device))?.attribute(name);
    return value === undefined ? undefined : [value.trim()];
  };
  const own = [
    ...equals("subsystem", subsystem, (device) =>
      device.subsystem === "usb" && !isUsbDevice(device) ? [] : [device.subsystem],
    ),
    ...equals("vendor", vendor, attribute(usbDeviceOf, "idVendor")),
    ...equals("product", product, attribute(usbDeviceOf, "idProduct")),
    ...equals("serial", serial, attribute(usbDeviceOf, "serial")),
    ...equals("interface", selector.interface, attribute(usbInterfaceOf, "bInterfaceNumber")),
    ...equals("port", port, async (device) => {
      const usb = await usbDeviceOf(device);
      return usb && [usb.name, await stablePortOf(usb)];
    }),
  ];
  const text = `usb: { ${Object.entries(selector)
    .map(([key, value]) => `${key}: ${value}`)
    .join(", ")} }`;
  const kind = { name: "USB device", includes: async (device: SysDevice) => (await usbDeviceOf(device)) !== undefined };
  return new Rule({ text, kind, wantsSubsystem: (name) => name === subsystem, own, inherited: [] });
}

function equals(
  key: string,
  wanted: string | undefined,
  read: (device: SysDevice) => Values | Promise<Values>,
): Clause[] {
  if (wanted === undefined) return [];
  return [{ text: `${key}: ${wanted}`, wanted, read, accepts: (values) => values?.includes(wanted) ?? false }];
}
