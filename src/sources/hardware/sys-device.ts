import { readlinkSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, dirname } from "node:path";
import type { Directories } from "../../config/config.ts";
import { errorCode } from "../../runtime/errors.ts";
import { lstat } from "../../runtime/files.ts";

/** Sysfs answers with all manner of errors for "no value". Only these mean that it was never asked. */
const OUT_OF_RESOURCES = ["EMFILE", "ENFILE", "ENOMEM"];
const LINKED_ATTRIBUTES = ["driver", "subsystem", "module"];

export type Roots = Pick<Directories, "sys" | "dev" | "udev">;

/** What udev's rules have added to a device. */
export interface UdevRecord {
  readonly properties: ReadonlyMap<string, string>;
  readonly tags: readonly string[];
  /** Relative to /dev. */
  readonly links: readonly string[];
}

/**
 * A device in sysfs as it was when first looked at: each fact is read once, when it is first needed. File contents
 * are read off the event loop, because a driver can hold such a read for seconds.
 */
export class SysDevice {
  readonly name: string;
  private facts?: Map<string, unknown>;

  /** `relatives` lets the devices of one scan share their ancestors, and so what has been read of those. */
  constructor(
    readonly roots: Roots,
    readonly devpath: string,
    private readonly relatives = new Map<string, SysDevice | undefined>(),
    private knownSubsystem?: string,
  ) {
    this.name = devpath.slice(devpath.lastIndexOf("/") + 1).replaceAll("!", "/");
  }

  get path(): string {
    return this.roots.sys + this.devpath;
  }

  get subsystem(): string {
    this.knownSubsystem ??= this.linkName("subsystem") ?? "";
    return this.knownSubsystem;
  }

  get driver(): string {
    return this.linkName("driver") ?? "";
  }

  /** Itself, then its ancestors. */
  get lineage(): readonly SysDevice[] {
    return this.once("lineage", () => [this, ...(this.deviceAtOrAbove(dirname(this.devpath))?.lineage ?? [])]);
  }

  linkName(link: string): string | undefined {
    return this.once(`link ${link}`, () => {
      const target = readLink(`${this.path}/${link}`);
      return target && basename(target);
    });
  }

  /** Without its final newline. */
  attribute(name: string): Promise<string | undefined> {
    return this.once(`attribute ${name}`, async () =>
      LINKED_ATTRIBUTES.includes(name)
        ? this.linkName(name)
        : (await read(`${this.path}/${name}`))?.replace(/\n+$/, ""),
    );
  }

  kernelProperties(): Promise<ReadonlyMap<string, string>> {
    return this.once("uevent", async () => {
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

  /** Undefined where udev has written nothing, or nothing yet. */
  udev(): Promise<UdevRecord | undefined> {
    return this.once("udev", async () => {
      const lines = (await read(`${this.roots.udev}/data/${await this.udevName()}`))?.split("\n");
      const entries = (kind: string): string[] =>
        lines?.flatMap((line) => (line.startsWith(kind) ? line.slice(2) : [])) ?? [];
      return lines && { properties: parseProperties(entries("E:")), tags: entries("G:"), links: entries("S:") };
    });
  }

  private async udevName(): Promise<string> {
    const properties = await this.kernelProperties();
    const [major, minor, netIndex] = ["MAJOR", "MINOR", "IFINDEX"].map((key) => properties.get(key));
    if (Number(major) > 0) return `${this.subsystem === "block" ? "b" : "c"}${major}:${minor}`;
    return netIndex ? `n${netIndex}` : `+${this.subsystem}:${basename(this.devpath)}`;
  }

  /** Directories without a uevent file, such as the `tty` in `ttyUSB0/tty/ttyUSB0`, only group devices. */
  private deviceAtOrAbove(devpath: string): SysDevice | undefined {
    if (!devpath.startsWith("/devices/")) return undefined;
    if (!this.relatives.has(devpath)) {
      const isDevice = lstat(`${this.roots.sys}${devpath}/uevent`) !== undefined;
      const device = isDevice
        ? new SysDevice(this.roots, devpath, this.relatives)
        : this.deviceAtOrAbove(dirname(devpath));
      this.relatives.set(devpath, device);
    }
    return this.relatives.get(devpath);
  }

  private once<T>(fact: string, find: () => T): T {
    this.facts ??= new Map();
    if (!this.facts.has(fact)) this.facts.set(fact, find());
    return this.facts.get(fact) as T;
  }
}

/** The devpath that a link such as /sys/class/tty/ttyUSB0 or /sys/dev/char/188:0 leads to. */
export function devpathBehind(link: string): string | undefined {
  const target = readLink(link) ?? "";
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
  return readFile(path, "utf8").catch(noValue);
}

function readLink(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch (error) {
    return noValue(error);
  }
}

function noValue(error: unknown): undefined {
  if (OUT_OF_RESOURCES.includes(errorCode(error) ?? "")) throw error;
  return undefined;
}
