import { basename, join } from "node:path";
import type { GenericGroup } from "../config/generic-schema.ts";
import { type Device, NO_EDITS } from "../model/device.ts";
import { compileGoGlob } from "../model/go-glob.ts";
import { listDirectory, lstat, stat } from "../runtime/async-files.ts";
import type { Cancel } from "../runtime/clock.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { inBatches } from "../runtime/in-batches.ts";
import { some } from "../runtime/text.ts";
import { Globs, isGlob } from "./globs.ts";
import { DeviceTree } from "./hardware/device-tree.ts";
import { explain } from "./hardware/explain.ts";
import { devpathBehind, type Roots, SysDevice } from "./hardware/sys-device.ts";
import { usbRule } from "./hardware/usb.ts";
import { HungPaths } from "./hung-paths.ts";
import { whyNoPath } from "./paths.ts";
import type { Source, SourceContext } from "./source.ts";

/** The kernel removes a USB device's node a moment before its entry in sysfs, and only the node raises a file event. */
const SYSFS_LAG_MS = 100;

type PathEntry = GenericGroup["paths"][number];

interface Matches {
  readonly entry: PathEntry;
  readonly matches: readonly string[];
}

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
  async function rescanIfUnplugging(bus: readonly UsbDevice[], hung: HungPaths): Promise<void> {
    const stats = await inBatches(bus, ({ node }) => lstat(join(directories.dev, node)).catch(hung.skip));
    const nodeless = bus.flatMap(({ node }, index) => (stats[index] ? [] : node)).join();
    if (nodeless && nodeless !== lastNodeless) {
      cancelRescan?.();
      cancelRescan = clock.after(SYSFS_LAG_MS, changed);
    }
    lastNodeless = nodeless;
  }

  return {
    async scan(notice) {
      const hung = new HungPaths();
      const matchesOf = async (entry: PathEntry): Promise<Matches> => ({
        entry,
        matches: await find(entry.path, globs, notice, hung),
      });
      const fromPaths = await Promise.all(groups.map(({ paths }) => Promise.all(paths.map(matchesOf)).then(pair)));
      if (usesUsb) await new Globs().expand(`${directories.dev}/bus/usb/*/*`, notice);
      const bus = usesUsb ? await readUsbBus(directories, hung) : [];
      await rescanIfUnplugging(bus, hung);

      const devices = new Map<string, Device>();
      for (const [index, { usb, count }] of groups.entries()) {
        for (const device of [...(fromPaths[index] ?? []), ...joinUsb(usb, bus, directories)]) {
          const replicas = Math.max(count, devices.get(device.id)?.replicas ?? 0);
          devices.set(device.id, { ...device, replicas });
        }
      }
      const dangling = await danglingIn([...devices.values()], hung);
      return {
        devices: [...devices.values()],
        warnings: [...new Set([...globs.warnings(), ...dangling, ...hung.warnings()])],
        doubt: globs.doubt ?? hung.doubt,
      };
    },
    explain: () => explainGroups(groups, directories),
    edits: (granted) => ({
      ...NO_EDITS,
      nodes: granted.flatMap(({ nodes }) => nodes),
      mounts: granted.flatMap(({ mounts = [] }) => mounts),
    }),
    close: () => cancelRescan?.(),
  };
}

async function explainGroups(groups: readonly GenericGroup[], roots: Roots): Promise<string[]> {
  const tree = new DeviceTree(roots);
  const notes = groups.flatMap(({ paths, usb }) => [
    ...paths.filter(({ optional }) => !optional).map(({ path }) => whyNoPath(path, { compile: compileGoGlob })),
    ...usb.map(({ vendor, product, serial }) => explain(tree, usbRule({ vendor, product, ...(serial && { serial }) }))),
  ]);
  const settled = await Promise.all(notes.map((note) => note.catch(() => undefined)));
  return [...new Set(settled.flatMap((note) => note ?? []))];
}

/** Device i gets match i of each path. A path with fewer matches reuses them, each up to its `limit`. */
function pair(all: readonly Matches[]): Device[] {
  const lists = all.filter(({ entry, matches }) => matches.length > 0 || !entry.optional);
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

async function find(pattern: string, globs: Globs, notice: Notice, hung: HungPaths): Promise<string[]> {
  const isLiteral = !isGlob(basename(pattern));
  const present = await inBatches(await globs.expand(join(pattern), notice), async ({ path }) => {
    if (isLiteral) await notice.path(path);
    const stats = await lstat(path).catch(hung.skip);
    if (stats?.isSymbolicLink()) await notice.path(path);
    return stats ? [Buffer.from(path)] : [];
  });
  return present.flat().sort(Buffer.compare).map(String);
}

async function readUsbBus(roots: Roots, hung: HungPaths): Promise<UsbDevice[]> {
  const directory = `${roots.sys}/bus/usb/devices`;
  const read = async (name: string): Promise<UsbDevice | undefined> => {
    const devpath = (await devpathBehind(join(directory, name))) ?? `/bus/usb/devices/${name}`;
    const device = new SysDevice(roots, devpath, "usb");
    const [vendor, product, serial, bus, number] = await Promise.all(
      ["idVendor", "idProduct", "serial", "busnum", "devnum"].map(async (key) => (await device.attribute(key))?.trim()),
    );
    if (!bus || !number) return undefined;
    return { vendor, product, serial, node: `bus/usb/${bus.padStart(3, "0")}/${number.padStart(3, "0")}` };
  };
  const names = (await listDirectory(directory).catch(hung.skip)) ?? [];
  const devices = await inBatches(names, (name) => read(name).catch(hung.skip));
  return devices.filter((device) => device !== undefined).sort((one, other) => (one.node < other.node ? -1 : 1));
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

async function danglingIn(devices: readonly Device[], hung: HungPaths): Promise<string[]> {
  const paths = devices.flatMap(({ nodes, mounts = [] }) => [...nodes, ...mounts]).map(({ hostPath }) => hostPath);
  const isDangling = async (path: string): Promise<boolean> => !(await stat(path)) && !!(await lstat(path));
  const results = await inBatches(paths, (path) => isDangling(path).catch(hung.skip));
  const dangling = paths.filter((_, index) => results[index]);
  return dangling.length > 0
    ? [`offered, but no container will start, since the link leads nowhere: ${some(dangling)}`]
    : [];
}
