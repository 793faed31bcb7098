import { join } from "node:path";
import type { UdevMatch, UdevSearch } from "../../model/udev-match.ts";
import { messageOf } from "../../runtime/errors.ts";
import { stat } from "../../runtime/files.ts";
import { some } from "../../runtime/text.ts";
import { akriRule } from "./akri-rule.ts";
import type { DeviceTree } from "./device-tree.ts";
import type { HardwareSources } from "./hardware.ts";
import { inBatches } from "./in-batches.ts";
import { paced } from "./paced.ts";
import { type Clause, Rule } from "./rule.ts";
import type { SysDevice } from "./sys-device.ts";
import { udevRule } from "./udev.ts";

const MAX_TOTAL_LENGTH = 32 * 1024;
const MAX_TOTAL_REPEATS = 5000;

interface Reading {
  readonly label: string;
  readonly rule: Rule;
  readonly notes: readonly string[];
  /** The same text as udev would read it. */
  readonly asUdev?: Rule;
}

/** Finds what Akri's udev handler would, in the scan that every other rule uses. */
export function openAkriSearch(hardware: HardwareSources, rules: readonly string[], changed: () => void): UdevSearch {
  refuseIfCostly(rules.join("\n"));
  const readings = rules.map((text, index): Reading => {
    const label = `udevRules[${index}]`;
    try {
      return { label, ...akriRule(text), asUdev: text.trim() === "" ? undefined : pacedRule(udevRule(text)) };
    } catch (error) {
      throw new Error(`${label}: ${messageOf(error)}`);
    }
  });
  // The tree answers from memory until it says that it has changed, so a run before that would find the same.
  let latest: ReturnType<UdevSearch["run"]> | undefined;
  const { read, close } = hardware.follow(() => {
    latest = undefined;
    changed();
  });
  const run: UdevSearch["run"] = () => {
    latest ??= read((tree) => search(tree, readings)).catch((error: unknown) => {
      latest = undefined;
      throw error;
    });
    return latest;
  };
  return { run, close };
}

/** Compiling cannot be interrupted. It takes as long as the text is, with each `x{9}` written out. */
function refuseIfCostly(rules: string): void {
  if (rules.length > MAX_TOTAL_LENGTH) throw new Error(`udevRules: longer than ${MAX_TOTAL_LENGTH} characters in all`);
  const repeats = rules.matchAll(/\{(\d+)/g).reduce((sum, [, count]) => sum + Number(count), 0);
  if (repeats > MAX_TOTAL_REPEATS) throw new Error(`udevRules: more than ${MAX_TOTAL_REPEATS} counted repeats in all`);
}

/** A clause with a star is judged as it is read, and gives values only if it holds. */
function pacedRule({ parts }: Rule): Rule {
  const pace = (clause: Clause): Clause => ({
    ...clause,
    async read(device) {
      const values = await clause.read(device);
      return (await paced(clause.wanted.length, values?.join() ?? "", () => clause.accepts(values))) ? [] : undefined;
    },
    accepts: (values) => values !== undefined,
  });
  const careful = (clause: Clause): Clause => (clause.wanted.includes("*") ? pace(clause) : clause);
  return new Rule({ ...parts, own: parts.own.map(careful), inherited: parts.inherited.map(careful) });
}

async function search(tree: DeviceTree, readings: readonly Reading[]): ReturnType<UdevSearch["run"]> {
  const matches = new Map<string, UdevMatch>();
  const warnings: string[] = [];
  for (const { label, rule, notes, asUdev } of readings) {
    const selected = await matchesOf(await rule.select(tree));
    for (const [devpath, match] of selected) matches.set(devpath, match);
    const differences = asUdev ? compare(selected, await matchesOf(await asUdev.select(tree))) : [];
    warnings.push(...[...notes, ...differences].map((note) => `${label}: ${note}`));
    await new Promise(setImmediate);
  }
  return { matches: [...matches.values()].sort((one, other) => (one.devpath < other.devpath ? -1 : 1)), warnings };
}

async function matchesOf(devices: readonly SysDevice[]): Promise<Map<string, UdevMatch>> {
  const matches = await inBatches(devices, matchOf);
  return new Map(matches.flatMap((match) => (match ? [[match.devpath, match]] : [])));
}

/** A device without a node stands for its nearest ancestor that has one. */
async function matchOf(device: SysDevice): Promise<UdevMatch | undefined> {
  const iommuGroup = device.lineage.find(({ subsystem }) => subsystem === "pci")?.linkName("iommu_group");
  for (const candidate of device.lineage) {
    const node = await candidate.node();
    if (node === undefined) continue;
    // The kernel removes the node first, and that is the event which brings this scan about.
    if (!stat(join(device.roots.dev, node))) return undefined;
    return { devpath: candidate.devpath, node: join("/dev", node), iommuGroup };
  }
  // One that has just gone has no uevent file, and only seems to have no node.
  return stat(`${device.path}/uevent`) && { devpath: device.devpath, iommuGroup };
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
