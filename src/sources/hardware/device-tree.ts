import { listDirectory } from "../../runtime/async-files.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import type { HungPaths } from "../hung-paths.ts";
import { type Ancestors, devpathBehind, type Roots, SysDevice } from "./sys-device.ts";

interface Members {
  readonly devices: readonly SysDevice[];
  /** Why some of the subsystem's links could not be read. */
  readonly errors: readonly unknown[];
}

interface Listing {
  /** The cached devices, keyed by their link under /sys/class or /sys/bus. */
  known: ReadonlyMap<string, SysDevice>;
  members?: Promise<Members>;
}

/**
 * A cache of the devices in sysfs, shared by all rules. A subsystem is listed when a rule first needs it, and a device
 * is read again only after it is invalidated.
 */
export class DeviceTree {
  private readonly listings = new Map<string, Listing>();
  private ancestors: Ancestors = new Map();

  constructor(readonly roots: Roots) {}

  async devices(wantsSubsystem: (subsystem: string) => boolean, hung: HungPaths): Promise<SysDevice[]> {
    const { sys } = this.roots;
    const listed = await Promise.all(["class", "bus"].map((kind) => listDirectory(`${sys}/${kind}`).catch(hung.skip)));
    const subsystems = new Set(listed.flatMap((names) => names ?? []));
    if (listed.every((names) => names?.length === 0)) throw new Error(`there is no sysfs at ${sys}`);
    const found: (readonly SysDevice[])[] = [];
    for (const subsystem of [...subsystems].filter(wantsSubsystem)) {
      const listing: Listing = this.listings.get(subsystem) ?? { known: new Map() };
      this.listings.set(subsystem, listing);
      listing.members ??= this.list(subsystem, listing);
      const { devices, errors } = await listing.members;
      for (const error of errors) hung.skip(error);
      found.push(devices);
    }
    return found.flat();
  }

  /** Invalidates these devices and their children. The next listing also picks up added and removed devices. */
  invalidate(isStale: (device: SysDevice) => boolean, devpaths: readonly string[] = []): void {
    const stale = new Set(devpaths);
    for (const { known } of this.listings.values()) {
      for (const device of known.values()) if (isStale(device)) stale.add(device.devpath);
    }
    const below = [...stale].map((devpath) => `${devpath}/`);
    const isAffected = ({ devpath }: SysDevice): boolean =>
      stale.has(devpath) || below.some((top) => devpath.startsWith(top));
    for (const [subsystem, { known }] of this.listings) {
      this.listings.set(subsystem, { known: new Map([...known].filter(([, device]) => !isAffected(device))) });
    }
    this.ancestors = new Map();
  }

  invalidateAll(): void {
    this.listings.clear();
    this.ancestors = new Map();
  }

  private async list(subsystem: string, listing: Listing): Promise<Members> {
    const { roots, ancestors } = this;
    const errors: unknown[] = [];
    const record = (error: unknown): undefined => void errors.push(error);
    const linksIn = async (directory: string): Promise<string[]> =>
      ((await listDirectory(directory).catch(record)) ?? []).map((name) => `${directory}/${name}`);
    const directories = [`${roots.sys}/class/${subsystem}`, `${roots.sys}/bus/${subsystem}/devices`];
    const links = (await Promise.all(directories.map(linksIn))).flat();
    const present = new Set(links);
    const known = new Map([...listing.known].filter(([link]) => present.has(link)));
    await inBatches(
      links.filter((link) => !known.has(link)),
      async (link) => {
        const devpath = await devpathBehind(link).catch(record);
        if (devpath) known.set(link, new SysDevice(roots, devpath, subsystem, ancestors));
      },
    );
    listing.known = known;
    return { devices: links.flatMap((link) => known.get(link) ?? []), errors };
  }
}
