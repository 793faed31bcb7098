import { compileFnmatch } from "../../model/fnmatch.ts";
import { parseUdevRule, type UdevClause, type UdevKey } from "../../model/udev-rule.ts";
import { stat } from "../../runtime/async-files.ts";
import { type Clause, Rule, type Values } from "./rule.ts";
import type { SysDevice, UdevRecord } from "./sys-device.ts";

const NO_RECORD: UdevRecord = { properties: new Map(), tags: [], currentTags: [], links: [] };

/** Reads each key's values, cheapest first. */
const READERS: Record<UdevKey, (device: SysDevice, clause: UdevClause) => Values | Promise<Values>> = {
  SUBSYSTEM: (device) => [device.subsystem],
  KERNEL: (device) => [device.name],
  DEVPATH: (device) => [device.devpath],
  DRIVER: async (device) => [(await device.driver()) ?? ""],
  async ATTR(device, { name, pattern }) {
    const value = await device.attribute(name);
    return value === undefined ? undefined : [/\s$/.test(pattern) ? value : value.trimEnd()];
  },
  async ENV(device, { name }) {
    const [kernel, written] = await Promise.all([device.kernelProperties(), device.udev()]);
    const known = written?.properties.get(name) ?? kernel.get(name);
    if (known !== undefined) return [known];
    const record = await recordOf(device);
    if (name === "DEVLINKS") return record && [record.links.map((link) => `/dev/${link}`).join(" ")];
    if (name === "TAGS") return record && [record.tags.length > 0 ? `:${record.tags.join(":")}:` : ""];
    return record && [""];
  },
  TAG: async (device) => (await recordOf(device))?.currentTags,
  SYMLINK: async (device) => (await recordOf(device))?.links,
};

/** Compiles a rule with udev's own semantics. */
export function udevRule(text: string): Rule {
  const order = Object.keys(READERS);
  const clauses = parseUdevRule(text).sort((one, other) => order.indexOf(one.key) - order.indexOf(other.key));
  const subsystems = clauses.filter(({ key, onParent }) => key === "SUBSYSTEM" && !onParent).map(compile);
  return new Rule({
    text,
    wantsSubsystem: (subsystem) => subsystems.every((clause) => clause.accepts([subsystem])),
    own: clauses.filter(({ onParent }) => !onParent).map(compile),
    inherited: clauses.filter(({ onParent }) => onParent).map(compile),
  });
}

function compile(clause: UdevClause): Clause {
  const { text, key, pattern, negated } = clause;
  // A backslash is an escape only in a value that has a wildcard.
  const isGlob = /[*?[]/.test(pattern);
  const alternatives = pattern
    .split("|")
    .map((one) => (isGlob ? compileFnmatch(one) : (value: string) => value === one));
  return {
    text,
    wanted: pattern,
    read: (device) => READERS[key](device, clause),
    // As in udev, an attribute that is absent fails != as well as ==.
    accepts: (values) => !!values && values.some((value) => alternatives.some((matches) => matches(value))) !== negated,
  };
}

/**
 * Udev writes a record a moment after each device node appears. Until then this returns undefined, so that no clause
 * matches: `ENV{X}!="1"` would otherwise select a device that it is meant to exclude.
 */
export async function recordOf(device: SysDevice): Promise<UdevRecord | undefined> {
  const record = await device.udev();
  if (record) return record;
  return (await device.node()) && (await stat(`${device.roots.udev}/data`)) ? undefined : NO_RECORD;
}
