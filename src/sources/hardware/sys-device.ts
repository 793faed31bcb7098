import { basename, dirname, join } from "node:path";
import type { Directories } from "../../config/config.ts";
import { ignoreUnlessHung, lstat, readlink, readText, stat } from "../../runtime/async-files.ts";
import { errorCode } from "../../runtime/errors.ts";

/** Sysfs returns many different errors for "no value". Only these are real failures. */
const OUT_OF_RESOURCES = ["EMFILE", "ENFILE", "ENOMEM"];
const LINKED_ATTRIBUTES = ["driver", "subsystem", "module"];

export type Roots = Pick<Directories, "sys" | "dev" | "udev">;

/** What udev's rules have added to a device. */
export interface UdevRecord {
  readonly properties: ReadonlyMap<string, string>;
  /** Every tag that it has had since it appeared. */
  readonly tags: readonly string[];
  /** Those that the last event gave it. */
  readonly currentTags: readonly string[];
  /** Relative to /dev. */
  readonly links: readonly string[];
}

/** By devpath, the nearest device at or above it. Devices share one, so that a common parent is read only once. */
export type Ancestors = Map<string, Promise<SysDevice | undefined>>;

/** A device in sysfs. Each value is read at first use and then cached. A read rejects if the driver blocks it. */
export class SysDevice {
  readonly name: string;
  private cache?: Map<string, unknown>;

  constructor(
    readonly roots: Roots,
    readonly devpath: string,
    readonly subsystem: string,
    private readonly ancestors: Ancestors = new Map(),
  ) {
    this.name = devpath.slice(devpath.lastIndexOf("/") + 1).replaceAll("!", "/");
  }

  /** For a device whose subsystem is not known yet. */
  static async open(roots: Roots, devpath: string, ancestors?: Ancestors): Promise<SysDevice> {
    return new SysDevice(roots, devpath, (await linkNameAt(`${roots.sys}${devpath}/subsystem`)) ?? "", ancestors);
  }

  get path(): string {
    return this.roots.sys + this.devpath;
  }

  driver(): Promise<string | undefined> {
    return this.linkName("driver");
  }

  /** Itself, then its ancestors. */
  lineage(): Promise<readonly SysDevice[]> {
    return this.cached("lineage", async () => {
      const parent = await this.deviceAtOrAbove(dirname(this.devpath));
      return [this, ...((await parent?.lineage()) ?? [])];
    });
  }

  linkName(link: string): Promise<string | undefined> {
    return this.cached(`link ${link}`, () => linkNameAt(`${this.path}/${link}`));
  }

  /** A sysfs attribute, without its final newline. */
  attribute(name: string): Promise<string | undefined> {
    return this.cached(`attribute ${name}`, async () =>
      LINKED_ATTRIBUTES.includes(name)
        ? this.linkName(name)
        : (await read(`${this.path}/${name}`))?.replace(/\n+$/, ""),
    );
  }

  kernelProperties(): Promise<ReadonlyMap<string, string>> {
    return this.cached("uevent", async () => {
      const properties = parseProperties((await read(`${this.path}/uevent`))?.split("\n") ?? []);
      const node = properties.get("DEVNAME");
      if (node) properties.set("DEVNAME", `/dev/${node}`);
      return properties.set("DEVPATH", this.devpath).set("SUBSYSTEM", this.subsystem);
    });
  }

  /** The node's name below /dev, such as `input/event5`. */
  async node(): Promise<string | undefined> {
    return (await this.kernelProperties()).get("DEVNAME")?.slice("/dev/".length);
  }

  /**
   * Whether this node is there, and is this device's. The kernel removes a node before its device, so a cached device
   * may outlive both, and another may have taken the node's name.
   */
  async ownsNode(node: string): Promise<boolean> {
    return !!(await stat(join(this.roots.dev, node))) && !!(await stat(`${this.path}/uevent`));
  }

  /** The device's record in udev's database; undefined if udev has not written one. */
  udev(): Promise<UdevRecord | undefined> {
    return this.cached("udev", async () => {
      const lines = (await read(`${this.roots.udev}/data/${await this.udevName()}`))?.split("\n");
      const entries = (kind: string): string[] =>
        lines?.flatMap((line) => (line.startsWith(kind) ? line.slice(2) : [])) ?? [];
      const [tags, current] = [entries("G:"), entries("Q:")];
      // From systemd 247 a record has a version, and Q: lines for the current tags, of which there may be none.
      const currentTags = current.length > 0 || entries("V:").length > 0 ? current : tags;
      return lines && { properties: parseProperties(entries("E:")), tags, currentTags, links: entries("S:") };
    });
  }

  private async udevName(): Promise<string> {
    const properties = await this.kernelProperties();
    const [major, minor, netIndex] = ["MAJOR", "MINOR", "IFINDEX"].map((key) => properties.get(key));
    if (Number(major) > 0) return `${this.subsystem === "block" ? "b" : "c"}${major}:${minor}`;
    return netIndex ? `n${netIndex}` : `+${this.subsystem}:${basename(this.devpath)}`;
  }

  /** Skips directories without a uevent file, such as the `tty` in `ttyUSB0/tty/ttyUSB0`, which are not devices. */
  private async deviceAtOrAbove(devpath: string): Promise<SysDevice | undefined> {
    if (!devpath.startsWith("/devices/")) return undefined;
    const { roots, ancestors } = this;
    const device =
      ancestors.get(devpath) ??
      lstat(`${roots.sys}${devpath}/uevent`).then((isDevice) =>
        isDevice ? SysDevice.open(roots, devpath, ancestors) : this.deviceAtOrAbove(dirname(devpath)),
      );
    ancestors.set(devpath, device);
    return device;
  }

  private cached<T>(key: string, find: () => T): T {
    this.cache ??= new Map();
    if (!this.cache.has(key)) this.cache.set(key, find());
    return this.cache.get(key) as T;
  }
}

/** The devpath that a link such as /sys/class/tty/ttyUSB0 or /sys/dev/char/188:0 leads to. */
export async function devpathBehind(link: string): Promise<string | undefined> {
  const target = (await readlink(link).catch(noValue)) ?? "";
  const start = target.indexOf("/devices/");
  return start < 0 ? undefined : target.slice(start);
}

function parseProperties(lines: readonly string[]): Map<string, string> {
  const properties = new Map<string, string>();
  for (const line of lines) {
    const equals = line.indexOf("=");
    if (equals > 0) properties.set(line.slice(0, equals), line.slice(equals + 1));
  }
  return properties;
}

function read(path: string): Promise<string | undefined> {
  return readText(path).catch(noValue);
}

async function linkNameAt(link: string): Promise<string | undefined> {
  const target = await readlink(link).catch(noValue);
  return target && basename(target);
}

function noValue(error: unknown): undefined {
  if (OUT_OF_RESOURCES.includes(errorCode(error) ?? "")) throw error;
  return ignoreUnlessHung(error);
}
