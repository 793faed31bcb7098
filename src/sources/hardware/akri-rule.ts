import { compileFnmatch } from "../../model/fnmatch.ts";
import { parseUdevRule, type UdevClause, type UdevKey } from "../../model/udev-rule.ts";
import { messageOf } from "../../runtime/errors.ts";
import { compileAkriRegex } from "./akri-regex.ts";
import { type Clause, Rule, type Values } from "./rule.ts";
import type { SysDevice } from "./sys-device.ts";
import { throttleMatch } from "./throttle-match.ts";
import { recordOf } from "./udev.ts";

const NOT_IN_VALUES = /[^\w $.*:?[\]|\\/%{}-]/u;

type Test = (value: string) => boolean | Promise<boolean>;

/** Reads each key's values, cheapest first. A missing value gives an empty list, so it fails `==` and passes `!=`. */
const READERS: Record<Exclude<UdevKey, "SYMLINK">, (device: SysDevice, name: string) => Values | Promise<Values>> = {
  SUBSYSTEM: ({ subsystem }) => asList(subsystem || undefined),
  KERNEL: ({ name }) => [name],
  DEVPATH: ({ devpath }) => [devpath],
  DRIVER: async (device) => asList(await device.driver()),
  ATTR: async (device, name) => asList(await device.attribute(name)),
  async ENV(device, name) {
    const [kernel, record] = await Promise.all([device.kernelProperties(), recordOf(device)]);
    const value = record?.properties.get(name) ?? kernel.get(name);
    if (value !== undefined || !record) return value === undefined ? undefined : [value];
    if (name === "DEVLINKS") return asList(record.links.map((link) => `/dev/${link}`).join(" ") || undefined);
    return name === "TAGS" && record.tags.length > 0 ? [`:${record.tags.join(":")}:`] : [];
  },
  TAG: async (device) => (await recordOf(device))?.currentTags,
};

type AkriClause = UdevClause & { readonly key: keyof typeof READERS };

/** Compiles a udev rule with Akri's semantics. `notes` warn of an empty rule, and of clauses that Akri would ignore. */
export function akriRule(text: string): { rule: Rule; notes: string[] } {
  const clauses = text.trim() === "" ? [] : parseUdevRule(text).map(validateClause);
  const order = Object.keys(READERS);
  const cheapestFirst = clauses.toSorted(
    (one, other) => Number(one.onParent) - Number(other.onParent) || order.indexOf(one.key) - order.indexOf(other.key),
  );
  const subsystems = clauses.filter(({ key, onParent }) => key === "SUBSYSTEM" && !onParent);
  const [wanted = [], unwanted = []] = [false, true].map((polarity) =>
    subsystems.filter(({ negated }) => negated === polarity).map(({ pattern }) => compileFnmatch(pattern)),
  );
  const rule = new Rule({
    text,
    wantsSubsystem: (name) =>
      (wanted.length === 0 || wanted.some((matches) => matches(name))) && !unwanted.some((matches) => matches(name)),
    // Includes the parent keys, since in Akri each may match a different ancestor.
    own: Array.from(Map.groupBy(cheapestFirst, groupOf).values(), anyOf),
    inherited: [],
  });
  return { rule, notes: notesOn(text, clauses) };
}

function validateClause(clause: UdevClause): AkriClause {
  const { text, key, pattern } = clause;
  if (key === "SYMLINK") throw new Error(`${text}: Akri's rules have no SYMLINK; use ENV{DEVLINKS}=="*NAME*"`);
  const [invalid] = NOT_IN_VALUES.exec(pattern) ?? [];
  if (invalid)
    throw new Error(`${text}: Akri allows no ${JSON.stringify(invalid)} in a value; a wildcard can stand for it`);
  return { ...clause, key };
}

/** Clauses with the same group key are ORed, as by libudev's enumerator, to which Akri passes them. */
function groupOf({ key, name, negated, onParent }: AkriClause, index: number): string | number {
  if (negated || onParent) return index;
  if (key === "ATTR") return `ATTR{${name}}`;
  return key === "KERNEL" || key === "SUBSYSTEM" || key === "ENV" ? key : index;
}

/** ORs the clauses. `read` returns the first value that one of them matches, or an empty list. */
function anyOf(clauses: readonly AkriClause[]): Clause {
  const tests = clauses.map((clause) => ({ ...clause, matches: testOf(clause) }));
  const negated = clauses.some((clause) => clause.negated);
  return {
    text: clauses.map(({ text }) => text).join(", "),
    wanted: clauses.map(({ pattern }) => pattern).join("|"),
    async read(device) {
      let known = true;
      for (const { key, name, onParent, matches } of tests) {
        for (const candidate of onParent ? await device.lineage() : [device]) {
          const values = await READERS[key](candidate, name);
          known &&= values !== undefined;
          for (const value of values ?? []) if (await matches(value)) return [value];
        }
      }
      return known ? [] : undefined;
    },
    accepts: (found) => !!found && found.length > 0 !== negated,
    async readAll(device) {
      const values = await Promise.all(clauses.map(({ key, name }) => READERS[key](device, name)));
      return [...new Set(values.flatMap((some) => some ?? []))];
    },
  };
}

function testOf({ text, key, pattern, negated, onParent }: AkriClause): Test {
  if (!onParent) {
    if (key === "SUBSYSTEM" || key === "ATTR") return globOf(pattern);
    if (!negated && (key === "KERNEL" || key === "ENV")) return globOf(pattern);
    if (!negated && key === "TAG") return (tag) => tag === pattern;
    // Strips /sys, since Akri's scan fails for any DEVPATH outside it.
    if (!negated && key === "DEVPATH") return globOf(pattern.replace(/^\/sys(?=\/)|\/$/g, ""));
  }
  try {
    return compileAkriRegex(pattern);
  } catch (error) {
    throw new Error(`${text}: ${messageOf(error)}`);
  }
}

function globOf(pattern: string): Test {
  const matches = compileFnmatch(pattern);
  return pattern.includes("*") ? (value) => throttleMatch(pattern.length, value, () => matches(value)) : matches;
}

function notesOn(rule: string, clauses: readonly AkriClause[]): string[] {
  if (clauses.length === 0) return ["it is empty, and so matches every device"];
  const notes: string[] = [];
  let end = 0;
  for (const { text, key, negated } of clauses) {
    const start = rule.indexOf(text, end);
    if (end > 0 && !rule.slice(end, start).includes(",")) {
      notes.push(`a comma is missing before ${text}; Akri would ignore the rest, but here it counts`);
    }
    if (key === "DEVPATH" && !negated) notes.push(`Akri would ignore ${text}, but here it counts`);
    end = start + text.length;
  }
  return notes;
}

function asList(value: string | undefined): string[] {
  return value === undefined ? [] : [value];
}
