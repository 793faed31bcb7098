import { join } from "node:path";
import { stat } from "../../runtime/async-files.ts";
import { messageOf } from "../../runtime/errors.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import { some } from "../../runtime/text.ts";
import { HungPaths } from "../hung-paths.ts";
import { akriRule } from "./akri-rule.ts";
import type { DeviceTree } from "./device-tree.ts";
import type { HardwareSources } from "./hardware.ts";
import { type Clause, Rule } from "./rule.ts";
import type { SysDevice } from "./sys-device.ts";
import { throttleMatch } from "./throttle-match.ts";
import { udevRule } from "./udev.ts";

const MAX_TOTAL_LENGTH = 32 * 1024;
const MAX_TOTAL_REPEATS = 5000;

export interface UdevMatch {
  readonly devpath: string;
  /** The node's path in a container, such as `/dev/ttyUSB0`. */
  readonly node?: string;
  /** The group of the nearest PCI device at or above it. */
  readonly iommuGroup?: string;
}

interface UdevSearch {
  /** The matches in devpath order, with a warning where udev would select other devices than Akri. */
  run(): Promise<{ matches: UdevMatch[]; warnings: string[] }>;
  close(): void;
}

interface CompiledRule {
  readonly label: string;
  readonly rule: Rule;
  readonly notes: readonly string[];
  /** The same rule with udev's semantics, to warn where the two select different devices. */
  readonly asUdev?: Rule;
}

/** Finds the devices that Akri's udev handler would, using the sysfs cache that all rules share. */
export function openAkriSearch(hardware: HardwareSources, rules: readonly string[], changed: () => void): UdevSearch {
  refuseIfCostly(rules.join("\n"));
  const compiled = rules.map((text, index): CompiledRule => {
    const label = `udevRules[${index}]`;
    try {
      return { label, ...akriRule(text), asUdev: text.trim() === "" ? undefined : throttledRule(udevRule(text)) };
    } catch (error) {
      throw new Error(`${label}: ${messageOf(error)}`);
    }
  });
  // The result is cached until a hot-plug event, since the tree's data cannot change before one.
  let latest: ReturnType<UdevSearch["run"]> | undefined;
  const { read, close } = hardware.follow(() => {
    latest = undefined;
    changed();
  });
  const run: UdevSearch["run"] = () => {
    latest ??= read((tree) => search(tree, compiled)).catch((error: unknown) => {
      latest = undefined;
      throw error;
    });
    return latest;
  };
  return { run, close };
}

/** Limits the rules' total size, since compiling blocks the event loop. Each `x{9}` costs as much as nine `x`. */
function refuseIfCostly(rules: string): void {
  if (rules.length > MAX_TOTAL_LENGTH) throw new Error(`udevRules: longer than ${MAX_TOTAL_LENGTH} characters in all`);
  const repeats = rules.matchAll(/\{(\d+)/g).reduce((sum, [, count]) => sum + Number(count), 0);
  if (repeats > MAX_TOTAL_REPEATS) throw new Error(`udevRules: more than ${MAX_TOTAL_REPEATS} counted repeats in all`);
}

/** Throttles the clauses that have a `*`. The match moves into the async `read`, which gives undefined on a miss. */
function throttledRule({ parts }: Rule): Rule {
  const throttle = (clause: Clause): Clause => ({
    ...clause,
    async read(device) {
      const values = await clause.read(device);
      return (await throttleMatch(clause.wanted.length, values?.join() ?? "", () => clause.accepts(values)))
        ? []
        : undefined;
    },
    accepts: (values) => values !== undefined,
  });
  const throttleIfGlob = (clause: Clause): Clause => (clause.wanted.includes("*") ? throttle(clause) : clause);
  return new Rule({ ...parts, own: parts.own.map(throttleIfGlob), inherited: parts.inherited.map(throttleIfGlob) });
}

async function search(tree: DeviceTree, compiled: readonly CompiledRule[]): ReturnType<UdevSearch["run"]> {
  const matches = new Map<string, UdevMatch>();
  const warnings: string[] = [];
  const hung = new HungPaths();
  for (const { label, rule, notes, asUdev } of compiled) {
    const selected = await matchesOf(rule, tree, hung);
    for (const [devpath, match] of selected) matches.set(devpath, match);
    const differences = asUdev ? compare(selected, await matchesOf(asUdev, tree, hung)) : [];
    warnings.push(...[...notes, ...differences].map((note) => `${label}: ${note}`));
    await new Promise(setImmediate);
  }
  warnings.push(...hung.warnings());
  return { matches: [...matches.values()].sort((one, other) => (one.devpath < other.devpath ? -1 : 1)), warnings };
}

async function matchesOf(rule: Rule, tree: DeviceTree, hung: HungPaths): Promise<Map<string, UdevMatch>> {
  const matches = await inBatches(await rule.select(tree, hung), (device) => matchOf(device).catch(hung.skip));
  return new Map(matches.flatMap((match) => (match ? [[match.devpath, match]] : [])));
}

/** As in Akri, a device without a device node is replaced by its nearest ancestor that has one. */
async function matchOf(device: SysDevice): Promise<UdevMatch | undefined> {
  const lineage = await device.lineage();
  const iommuGroup = await lineage.find(({ subsystem }) => subsystem === "pci")?.linkName("iommu_group");
  for (const candidate of lineage) {
    const node = await candidate.node();
    if (node === undefined) continue;
    if (!(await candidate.ownsNode(node))) return undefined;
    return { devpath: candidate.devpath, node: join("/dev", node), iommuGroup };
  }
  // A removed device also seems to have no device node, but it has no uevent file either.
  return (await stat(`${device.path}/uevent`)) && { devpath: device.devpath, iommuGroup };
}

function compare(byAkri: ReadonlyMap<string, UdevMatch>, byUdev: ReadonlyMap<string, UdevMatch>): string[] {
  const onlyIn = (these: typeof byAkri, those: typeof byAkri): string =>
    some([...these.values()].flatMap(({ devpath, node }) => (those.has(devpath) ? [] : (node ?? devpath))).sort());
  const [extra, missed] = [onlyIn(byAkri, byUdev), onlyIn(byUdev, byAkri)];
  return [
    ...(extra ? [`read as Akri reads it, it selects ${extra}, which udev would not`] : []),
    ...(missed ? [`read as Akri reads it, it misses ${missed}, which udev would select`] : []),
  ];
}
