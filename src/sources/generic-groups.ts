import { basename, join } from "node:path";
import type { GenericGroup } from "../config/generic-schema.ts";
import { type Device, NO_EDITS } from "../model/device.ts";
import { compileGoGlob } from "../model/go-glob.ts";
import type { Cancel } from "../runtime/clock.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { listDirectory, lstat, stat } from "../runtime/files.ts";
import { some } from "../runtime/text.ts";
import { Globs, isGlob } from "./globs.ts";
import { devpathBehind, type Roots, SysDevice } from "./hardware/sys-device.ts";
import type { Source, SourceContext } from "./source.ts";

/** The kernel removes a USB device's node a moment before its entry in sysfs, and only the node raises a file event. */
const SYSFS_LAG_MS = 100;

type PathEntry = GenericGroup["paths"][number];

interface UsbDevice {
  readonly vendor?: string;
  readonly product?: string;
  readonly serial?: string;
  /** Relative to /dev. */
  readonly node: string;
}

/** The `generic` source, which forms devices as generic-device-plugin does. An ID is the host paths, concatenated. */
export function genericGroups(groups: readonly GenericGroup[], context: SourceContext, changed: () => void): Source {
  const { directories, clock } = context;
  const usesUsb = groups.some(({ usb }) => usb.length > 0);
  const globs = new Globs({ compile: compileGoGlob });
  let lastNodeless = "";
  let cancelRescan: Cancel | undefined;

  /** Scans again shortly if sysfs still lists a device whose node is gone. */
  function rescanIfUnplugging(bus: readonly UsbDevice[]): void {
    const nodeless = bus.flatMap(({ node }) => (lstat(join(directories.dev, node)) ? [] : node)).join();
    if (nodeless && nodeless !== lastNodeless) {
      cancelRescan?.();
      cancelRescan = clock.after(SYSFS_LAG_MS, changed);
    }
    lastNodeless = nodeless;
  }

  return {
    async scan(notice) {
      const fromPaths = groups.map(({ paths }) => pair(paths, globs, notice));
      if (usesUsb) new Globs().expand(`${directories.dev}/bus/usb/*/*`, notice);
      const bus = usesUsb ? await readUsbBus(directories) : [];
      rescanIfUnplugging(bus);

      const devices = new Map<string, Device>();
      for (const [index, { usb, count }] of groups.entries()) {
        for (const device of [...(fromPaths[index] ?? []), ...joinUsb(usb, bus, directories)]) {
          const replicas = Math.max(count, devices.get(device.id)?.replicas ?? 0);
          devices.set(device.id, { ...device, replicas });
        }
      }
      return { devices: [...devices.values()], warnings: [...globs.warnings(), ...danglingIn([...devices.values()])] };
    },
    edits: (granted) => ({
      ...NO_EDITS,
      nodes: granted.flatMap(({ nodes }) => nodes),
      mounts: granted.flatMap(({ mounts = [] }) => mounts),
    }),
    close: () => cancelRescan?.(),
  };
}

/** Device i gets match i of each path. A path with fewer matches reuses them, each up to its `limit`. */
function pair(entries: readonly PathEntry[], globs: Globs, notice: Notice): Device[] {
  const lists = entries
    .map((entry) => ({ entry, matches: find(entry.path, globs, notice) }))
    .filter(({ entry, matches }) => matches.length > 0 || !entry.optional);
  const longest = Math.max(0, ...lists.map(({ matches }) => matches.length));
  const length = Math.min(longest, ...lists.map(({ entry, matches }) => matches.length * entry.limit));
  return Array.from({ length }, (_, index) => {
    const parts = lists.map(({ entry, matches }) => {
      const hostPath = matches[index % matches.length] ?? "";
      const place = entry.mountPath || hostPath;
      return { entry, hostPath, containerPath: entry.mountPath?.endsWith("/") ? place + basename(hostPath) : place };
    });
    return {
      id: parts.map(({ hostPath }) => hostPath).join(""),
      numaNodes: [],
      attributes: {},
      nodes: parts.flatMap(({ entry: { type, permissions }, ...paths }) =>
        type === "Device" ? { ...paths, permissions } : [],
      ),
      mounts: parts.flatMap(({ entry: { type, readOnly }, ...paths }) =>
        type === "Mount" ? { ...paths, readOnly } : [],
      ),
    };
  });
}

function find(pattern: string, globs: Globs, notice: Notice): string[] {
  return globs
    .expand(join(pattern), notice)
    .map(({ path }) => path)
    .filter((path) => {
      if (!isGlob(basename(pattern)) || lstat(path)?.isSymbolicLink()) notice.path(path);
      return lstat(path);
    })
    .map((path) => Buffer.from(path))
    .sort(Buffer.compare)
    .map(String);
}

async function readUsbBus(roots: Roots): Promise<UsbDevice[]> {
  const directory = `${roots.sys}/bus/usb/devices`;
  const entries = listDirectory(directory).map(async (name) => {
    const device = new SysDevice(roots, devpathBehind(join(directory, name)) ?? `/bus/usb/devices/${name}`);
    const [vendor, product, serial, bus, number] = await Promise.all(
      ["idVendor", "idProduct", "serial", "busnum", "devnum"].map(async (key) => (await device.attribute(key))?.trim()),
    );
    if (!bus || !number) return [];
    return { vendor, product, serial, node: `bus/usb/${bus.padStart(3, "0")}/${number.padStart(3, "0")}` };
  });
  return (await Promise.all(entries)).flat().sort((one, other) => (one.node < other.node ? -1 : 1));
}

function joinUsb(entries: GenericGroup["usb"], bus: readonly UsbDevice[], { dev }: Roots): Device[] {
  const nodes = entries
    .flatMap(({ vendor, product, serial }) =>
      bus.filter((one) => one.vendor === vendor && one.product === product && (!serial || one.serial === serial)),
    )
    .map(({ node }) => ({ hostPath: join(dev, node), containerPath: `/dev/${node}`, permissions: "rw" }));
  const id = nodes.map(({ containerPath }) => containerPath).join("");
  return nodes.length > 0 ? [{ id, numaNodes: [], attributes: {}, nodes }] : [];
}

function danglingIn(devices: readonly Device[]): string[] {
  const dangling = devices
    .flatMap(({ nodes, mounts = [] }) => [...nodes, ...mounts])
    .flatMap(({ hostPath }) => (lstat(hostPath) && !stat(hostPath) ? hostPath : []));
  return dangling.length > 0
    ? [`offered, but no container will start, since the link leads nowhere: ${some(dangling)}`]
    : [];
}
