import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";

const BUSES = ["usb", "usb-serial", "pci", "platform", "hid", "scsi"];
const XHCI = "/devices/pci0000:00/0000:00:14.0";

/** Sysfs, /dev and udev's database as plain files, changed in the order in which the kernel changes them. */
export class FakeSysfs {
  private readonly devices = new Map<string, string[]>();
  private nextMinor = 0;
  readonly roots: { sys: string; dev: string; udev: string };

  /** `makeNode` defaults to a link to /dev/null, which needs no root. */
  constructor(
    root: string,
    private readonly makeNode = (path: string, _number: string): void => symlinkSync("/dev/null", path),
  ) {
    this.roots = { sys: join(root, "sys"), dev: join(root, "dev"), udev: join(root, "udev") };
    for (const directory of [`${this.roots.sys}/class/mem`, this.roots.dev]) mkdirSync(directory, { recursive: true });
  }

  add(devpath: string, subsystem: string, device: FakeDevice = {}): string {
    const { sys, dev } = this.roots;
    const { node, number = `240:${this.nextMinor++}`, attributes = {}, driver, links = {} } = device;
    const directory = sys + devpath;
    const [major, minor] = number.split(":");
    const subsystemDirectory = BUSES.includes(subsystem) ? `${sys}/bus/${subsystem}` : `${sys}/class/${subsystem}`;
    put(`${directory}/uevent`, node ? `MAJOR=${major}\nMINOR=${minor}\nDEVNAME=${node}\n` : "");
    for (const [name, value] of Object.entries(attributes)) put(`${directory}/${name}`, `${value}\n`);
    link(`${directory}/subsystem`, subsystemDirectory);
    if (driver) link(`${directory}/driver`, `${subsystemDirectory}/drivers/${driver}`);
    for (const [name, target] of Object.entries(links)) link(`${directory}/${name}`, sys + target);

    const made = [
      link(join(subsystemDirectory, BUSES.includes(subsystem) ? "devices" : "", basename(devpath)), directory),
    ];
    if (node) {
      made.push(link(`${sys}/dev/${subsystem === "block" ? "block" : "char"}/${number}`, directory));
      mkdirSync(dirname(join(dev, node)), { recursive: true });
      this.makeNode(join(dev, node), number);
      made.unshift(join(dev, node));
    }
    this.devices.set(devpath, made);
    return devpath;
  }

  /** Removes a device and its children. */
  remove(devpath: string): void {
    for (const [path, files] of [...this.devices].reverse()) {
      if (path !== devpath && !path.startsWith(`${devpath}/`)) continue;
      for (const file of files) rmSync(file, { force: true });
      rmSync(this.roots.sys + path, { recursive: true });
      this.devices.delete(path);
    }
  }

  /** Writes a record, such as `c188:0`, as udev does: under another name first. */
  record(name: string, ...lines: string[]): void {
    const data = `${this.roots.udev}/data`;
    renameSync(put(`${data}/.#${name}`, `${lines.join("\n")}\n`), `${data}/${name}`);
  }

  pci(address: string, driver: string | undefined, attributes: Record<string, string> = {}, group?: number): string {
    const links: Record<string, string> = group === undefined ? {} : { iommu_group: `/kernel/iommu_groups/${group}` };
    const defaults = { vendor: "0x8086", device: "0x1234", numa_node: "-1" };
    return this.add(`/devices/pci0000:00/${address}`, "pci", {
      driver,
      links,
      attributes: { ...defaults, ...attributes },
    });
  }

  /** A USB device at a port such as `1-2` or `1-2.4`, with any controller and hubs that it needs. */
  usb(port: string, attributes: Record<string, string>): string {
    const [bus = "", chain = ""] = port.split("-");
    const hub = { idVendor: "1d6b", idProduct: "0002", bDeviceClass: "09", speed: "480" };
    if (!this.devices.has(XHCI)) this.pci(basename(XHCI), "xhci_hcd");
    let parent = `${XHCI}/usb${bus}`;
    const plug = (own: Record<string, string>): string => {
      const node = `bus/usb/${bus.padStart(3, "0")}/${String(this.nextMinor + 1).padStart(3, "0")}`;
      return this.add(parent, "usb", { driver: "usb", node, attributes: own });
    };
    const ports = chain.split(".");
    for (let depth = 1; depth <= ports.length; depth++) {
      if (!this.devices.has(parent)) plug(hub);
      parent += `/${bus}-${ports.slice(0, depth).join(".")}`;
    }
    return plug({ bDeviceClass: "00", ...attributes });
  }

  usbInterface(usb: string, index: number, driver: string): string {
    const devpath = `${usb}/${basename(usb)}:1.${index}`;
    if (!this.devices.has(devpath)) this.add(devpath, "usb", { driver, attributes: { bInterfaceNumber: `0${index}` } });
    return devpath;
  }

  serialPort(usb: string, name: string, { index = 0, port = 0, number }: SerialPlace = {}): string {
    const attributes = { port_number: String(port) };
    const parent = this.add(`${this.usbInterface(usb, index, "cp210x")}/${name}`, "usb-serial", { attributes });
    return this.add(`${parent}/tty/${name}`, "tty", { node: name, number });
  }

  /** A USB serial adapter, with the IDs of a common Zigbee stick. */
  stick(port: string, name: string, serial?: string, number?: string): string {
    const usb = this.usb(port, { idVendor: "10c4", idProduct: "ea60", product: "CP2102N", ...(serial && { serial }) });
    this.serialPort(usb, name, { number });
    return usb;
  }
}

interface FakeDevice {
  readonly node?: string;
  readonly number?: string;
  readonly driver?: string;
  readonly attributes?: Record<string, string>;
  readonly links?: Record<string, string>;
}

interface SerialPlace {
  readonly index?: number;
  readonly port?: number;
  readonly number?: string;
}

function put(path: string, content: string): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

function link(path: string, target: string): string {
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(relative(dirname(path), target), path);
  return path;
}
