import { listDirectory } from "../../runtime/files.ts";
import { inBatches } from "./in-batches.ts";
import { devpathBehind, type Roots, SysDevice } from "./sys-device.ts";

interface Listing {
  /** The cached devices, keyed by their link under /sys/class or /sys/bus. */
  known: ReadonlyMap<string, SysDevice>;
  members?: Promise<SysDevice[]>;
}

/**
 * A cache of the devices in sysfs, shared by all rules. A subsystem is listed when a rule first needs it, and a device
 * is read again only after it is invalidated.
 */
export class DeviceTree {
  private readonly listings = new Map<string, Listing>();
  private ancestors = new Map<string, SysDevice | undefined>();

  constructor(readonly roots: Roots) {}

  async devices(wantsSubsystem: (subsystem: string) => boolean): Promise<SysDevice[]> {
    const { sys } = this.roots;
    const subsystems = new Set([...listDirectory(`${sys}/class`), ...listDirectory(`${sys}/bus`)]);
    if (subsystems.size === 0) throw new Error(`there is no sysfs at ${sys}`);
    const found: SysDevice[][] = [];
    for (const subsystem of [...subsystems].filter(wantsSubsystem)) {
      const listing: Listing = this.listings.get(subsystem) ?? { known: new Map() };
      this.listings.set(subsystem, listing);
      listing.members ??= this.list(subsystem, listing);
      found.push(await listing.members);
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

  private async list(subsystem: string, listing: Listing): Promise<SysDevice[]> {
    const { roots, ancestors } = this;
    const links = [`${roots.sys}/class/${subsystem}`, `${roots.sys}/bus/${subsystem}/devices`].flatMap((directory) =>
      listDirectory(directory).map((name) => `${directory}/${name}`),
    );
    const present = new Set(links);
    const known = new Map([...listing.known].filter(([link]) => present.has(link)));
    await inBatches(
      links.filter((link) => !known.has(link)),
      (link) => {
        const devpath = devpathBehind(link);
        if (devpath) known.set(link, new SysDevice(roots, devpath, ancestors, subsystem));
      },
    );
    listing.known = known;
    return [...known.values()];
  }
}
