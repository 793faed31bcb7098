import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cannot } from "../../runtime/errors.ts";
import { parseNumber } from "./device-number.ts";
import { type DeviceRules, overridePrograms } from "./device-program.ts";
import { Directory } from "./directory.ts";

const CGROUPS = "/sys/fs/cgroup";

/** The cgroups that limit one container's devices, under cgroup v1 or v2. */
export class DeviceCgroup {
  /** Set once it is known that systemd has rules of its own here, which it may write again. */
  mayRevert = false;
  private readonly isV1: boolean;
  private readonly directories: readonly string[];

  /** Throws unless the process is in the container's cgroup. That rules out a reused process ID, and a sandbox's. */
  constructor(process: Directory, containerId: string) {
    const text = readFileSync(process.at("cgroup"), "utf8");
    const v1 = /^\d+:(?:\w+,)*devices(?:,\w+)*:(.*)$/m.exec(text)?.[1];
    const segments = (v1 ?? /^0::(.*)$/m.exec(text)?.[1] ?? "").split("/");
    // The first, since the container may name cgroups below its own as it likes.
    const own = segments.findIndex((name) => name.includes(containerId));
    if (own < 0) throw new Error("its process is not in a cgroup of its own, as in a sandboxed runtime");
    this.isV1 = v1 !== undefined;
    const top = join(CGROUPS, this.isV1 ? "devices" : "", ...segments.slice(0, own + 1));
    // crun runs the container in a child of its scope.
    this.directories = [top, join(top, "container")].filter(existsSync);
    this.mayRevert = this.isV1 && top.endsWith(".scope");
  }

  /** Each number in `rules` gets exactly that access. All others stay as the runtime set them. */
  apply(rules: DeviceRules): void {
    this.change(rules, false);
  }

  /** Denies these numbers until the next `apply`, and leaves all others as they are. */
  deny(numbers: readonly string[]): void {
    this.change(new Map(numbers.map((number) => [number, ""])), true);
  }

  private change(rules: DeviceRules, adds: boolean): void {
    try {
      if (this.directories.length === 0) throw new Error(`it is not under ${CGROUPS}`);
      if (this.isV1) this.writeLists(rules);
      else this.replacePrograms(rules, adds);
    } catch (error) {
      throw cannot("change the container's device cgroup", error);
    }
  }

  private writeLists(rules: DeviceRules): void {
    for (const directory of this.directories) {
      for (const [number, allowed] of rules) {
        const { isBlock, major, minor } = parseNumber(number);
        const denied = [..."rwm"].filter((letter) => !allowed.includes(letter)).join("");
        const device = `${isBlock ? "b" : "c"} ${major}:${minor}`;
        if (denied) writeFileSync(join(directory, "devices.deny"), `${device} ${denied}`);
        if (allowed) writeFileSync(join(directory, "devices.allow"), `${device} ${allowed}`);
      }
    }
  }

  private replacePrograms(rules: DeviceRules, adds: boolean): void {
    const names = this.directories.flatMap((path) => {
      using directory = Directory.open(path);
      return overridePrograms(directory.descriptor, rules, adds);
    });
    if (names.length === 0) throw new Error("it has no device program");
    this.mayRevert = names.includes("sd_devices");
  }
}
