import { basename, join, relative } from "node:path";
import { listEntries, lstat } from "../../runtime/async-files.ts";
import type { Cancel, Clock } from "../../runtime/clock.ts";
import type { Change, FileWatcher, Notice, Watch } from "../../runtime/file-watcher.ts";
import { sharedCall } from "../../runtime/shared-call.ts";
import type { DeviceTree } from "./device-tree.ts";
import { devpathBehind } from "./sys-device.ts";

/** Events are handled together, after this long without another, or at the latest after LONGEST_BURST_MS. */
const QUIET_MS = 4;
const LONGEST_BURST_MS = 50;
/** Past this many events, working out what each one touches costs more than reading everything. */
const MAX_EVENTS = 200;
/** The fallback poll rereads all of sysfs, so its interval is at least this many times the slowest scan. */
const POLL_TO_SCAN_RATIO = 1000;

/** Entries of /dev that change too often, or hold only symlinks to device nodes that are watched already. */
const UNWATCHED = /^(pts|shm|mqueue|hugepages|char|block|disk|by-.*|\..*)$/;
/** Device nodes in these directories are not named after their device, so the whole subsystem is invalidated. */
const SUBSYSTEM_OF_DIRECTORY: Record<string, string> = { bus: "usb", vfio: "pci" };

/** Invalidates the sysfs cache on inotify events from /dev and udev's database, since sysfs sends none. */
export class HotPlug {
  /** Resolves once /dev is watched. A read of sysfs before that could miss an event. */
  readonly ready: Promise<void>;
  private readonly watch: Watch;
  private events: Change[] = [];
  private burstStart = 0;
  private cancelFlush?: Cancel;
  private lastFullRead: number;
  private slowestScanMs = 0;

  constructor(
    private readonly tree: DeviceTree,
    files: FileWatcher,
    private readonly clock: Clock,
    private readonly onChange: () => void,
  ) {
    this.lastFullRead = clock.now();
    this.watch = files.watch((change, polled) => {
      if (!polled || clock.now() - this.lastFullRead >= this.slowestScanMs * POLL_TO_SCAN_RATIO) this.onEvent(change);
    });
    this.ready = this.track();
  }

  recordScanTime(elapsedMs: number): void {
    this.slowestScanMs = Math.max(this.slowestScanMs, elapsedMs);
  }

  close(): void {
    this.cancelFlush?.();
    this.watch.close();
  }

  private onEvent(change: Change): void {
    const { clock } = this;
    if (this.events.length === 0) this.burstStart = clock.now();
    if (this.events.length <= MAX_EVENTS) this.events.push(change);
    this.cancelFlush?.();
    this.cancelFlush = clock.after(
      Math.min(QUIET_MS, this.burstStart + LONGEST_BURST_MS - clock.now()),
      () => void this.flush(),
    );
  }

  private readonly flush = sharedCall(async () => {
    const events = this.events;
    this.events = [];
    const entries = events.filter((event) => event !== undefined);
    const isPartial = entries.length === events.length && events.length <= MAX_EVENTS;
    if (!(isPartial && (await this.invalidate(entries).catch(() => false)))) {
      await this.track();
      this.tree.invalidateAll();
      [this.lastFullRead, this.slowestScanMs] = [this.clock.now(), 0];
    }
    this.onChange();
  });

  /** Invalidates the devices that these entries belong to, or returns false if that is not enough. */
  private async invalidate(entries: readonly NonNullable<Change>[]): Promise<boolean> {
    const { sys, dev, udev } = this.tree.roots;
    const [names, subsystems, devpaths] = [new Set<string>(), new Set<string | undefined>(), [] as string[]];
    for (const { directory, name } of entries) {
      if (directory === join(udev, "data")) devpaths.push(...(await devpathsOfRecord(sys, name)));
      // A new directory's device nodes were created before it was watched.
      else if ((await lstat(join(directory, name)))?.isDirectory()) return false;
      else {
        const node = relative(dev, join(directory, name));
        names.add(name).add(node);
        subsystems.add(SUBSYSTEM_OF_DIRECTORY[node.split("/")[0] ?? ""]);
      }
    }
    this.tree.invalidate(({ name, subsystem }) => names.has(name) || subsystems.has(subsystem), devpaths);
    return true;
  }

  private async track(): Promise<void> {
    const { dev, udev } = this.tree.roots;
    await this.watch.track((notice) =>
      Promise.all([notice.entries(join(udev, "data"), (name) => !name.startsWith(".")), noticeTree(notice, dev)]),
    );
  }
}

async function noticeTree(notice: Notice, directory: string): Promise<void> {
  await notice.entries(directory, (name) => !UNWATCHED.test(basename(name)));
  // The fallback poll covers a directory that cannot be read.
  const entries = await listEntries(directory).catch(() => []);
  const below = entries.filter((entry) => entry.isDirectory() && !UNWATCHED.test(entry.name));
  await Promise.all(below.map(({ name }) => noticeTree(notice, join(directory, name))));
}

/** Udev names a record `c188:0` or `b8:0` for a node, and `+pci:0000:00:02.0` for a device without one. */
async function devpathsOfRecord(sys: string, record: string): Promise<string[]> {
  const [, kind, number] = /^([bc])(\d+:\d+)$/.exec(record) ?? [];
  const [, subsystem, name] = /^\+([^:]+):(.+)$/.exec(record) ?? [];
  const links = number
    ? [`${sys}/dev/${kind === "b" ? "block" : "char"}/${number}`]
    : [`${sys}/class/${subsystem}/${name}`, `${sys}/bus/${subsystem}/devices/${name}`];
  return (await Promise.all(links.map(devpathBehind))).filter((devpath) => devpath !== undefined);
}
