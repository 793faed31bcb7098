import { readdirSync } from "node:fs";
import { basename, join, relative } from "node:path";
import type { Cancel, Clock } from "../../runtime/clock.ts";
import type { Change, FileWatcher, Notice, Watch } from "../../runtime/file-watcher.ts";
import { lstat } from "../../runtime/files.ts";
import type { DeviceTree } from "./device-tree.ts";
import { devpathBehind } from "./sys-device.ts";

/** A burst is over after this much quiet, or once it has gone on this long. */
const QUIET_MS = 4;
const LONGEST_BURST_MS = 50;
/** Past this many events, working out what each one touches costs more than reading everything. */
const MAX_HINTS = 200;
/** The slow poll rereads everything, so it is spaced to take a small, fixed share of the time. */
const POLL_SPACING = 1000;

/** Busy, or nothing but links to nodes that are watched where they are. */
const UNWATCHED = /^(pts|shm|mqueue|hugepages|char|block|disk|by-.*|\..*)$/;
/** Nodes whose name is not their device's. */
const SUBSYSTEM_OF_DIRECTORY: Record<string, string> = { bus: "usb", vfio: "pci" };

/** Sysfs sends no file events. Those of /dev and of udev's database stand in, and say which devices to read again. */
export class HotPlug {
  private readonly watch: Watch;
  private hints: Change[] = [];
  private burstStart = 0;
  private cancelSettle?: Cancel;
  private lastFullRead: number;
  private busyMs = 0;

  constructor(
    private readonly tree: DeviceTree,
    files: FileWatcher,
    private readonly clock: Clock,
    private readonly onChange: () => void,
  ) {
    this.lastFullRead = clock.now();
    this.watch = files.watch((change, polled) => {
      if (!polled || clock.now() - this.lastFullRead >= this.busyMs * POLL_SPACING) this.hint(change);
    });
    this.track();
  }

  /** Tells how long a scan took. */
  charge(elapsedMs: number): void {
    this.busyMs = Math.max(this.busyMs, elapsedMs);
  }

  close(): void {
    this.cancelSettle?.();
    this.watch.close();
  }

  private hint(change: Change): void {
    const { clock } = this;
    if (this.hints.length === 0) this.burstStart = clock.now();
    if (this.hints.length <= MAX_HINTS) this.hints.push(change);
    this.cancelSettle?.();
    this.cancelSettle = clock.after(Math.min(QUIET_MS, this.burstStart + LONGEST_BURST_MS - clock.now()), () =>
      this.settle(),
    );
  }

  private settle(): void {
    const hints = this.hints;
    this.hints = [];
    const { sys, dev, udev } = this.tree.roots;
    const entries = hints.filter((hint) => hint !== undefined);
    // Nodes in a new directory came before its watch did, so nothing says which they are.
    const newDirectory = (): boolean =>
      entries.some(({ directory, name }) => lstat(join(directory, name))?.isDirectory());
    if (entries.length < hints.length || hints.length > MAX_HINTS || newDirectory()) {
      this.track();
      this.tree.forgetAll();
      [this.lastFullRead, this.busyMs] = [this.clock.now(), 0];
      this.onChange();
      return;
    }

    const [names, subsystems, devpaths] = [new Set<string>(), new Set<string | undefined>(), [] as string[]];
    for (const { directory, name } of entries) {
      if (directory === join(udev, "data")) devpaths.push(...devpathsOfRecord(sys, name));
      else {
        const node = relative(dev, join(directory, name));
        names.add(name).add(node);
        subsystems.add(SUBSYSTEM_OF_DIRECTORY[node.split("/")[0] ?? ""]);
      }
    }
    this.tree.forget(({ name, subsystem }) => names.has(name) || subsystems.has(subsystem), devpaths);
    this.onChange();
  }

  private track(): void {
    const { dev, udev } = this.tree.roots;
    this.watch.track((notice) => {
      notice.entries(join(udev, "data"), (name) => !name.startsWith("."));
      noticeTree(notice, dev);
    });
  }
}

function noticeTree(notice: Notice, directory: string): void {
  notice.entries(directory, (name) => !UNWATCHED.test(basename(name)));
  try {
    for (const entry of readdirSync(directory, { withFileTypes: true })) {
      if (entry.isDirectory() && !UNWATCHED.test(entry.name)) noticeTree(notice, join(directory, entry.name));
    }
  } catch {
    // Gone, or not ours to read; the poll covers it.
  }
}

/** Udev names a record `c188:0` or `b8:0` for a node, and `+pci:0000:00:02.0` for a device without one. */
function devpathsOfRecord(sys: string, record: string): string[] {
  const [, kind, number] = /^([bc])(\d+:\d+)$/.exec(record) ?? [];
  const [, subsystem, name] = /^\+([^:]+):(.+)$/.exec(record) ?? [];
  const links = number
    ? [`${sys}/dev/${kind === "b" ? "block" : "char"}/${number}`]
    : [`${sys}/class/${subsystem}/${name}`, `${sys}/bus/${subsystem}/devices/${name}`];
  return links.flatMap((link) => devpathBehind(link) ?? []);
}
