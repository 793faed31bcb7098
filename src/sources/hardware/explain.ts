import { distance } from "fastest-levenshtein";
import type { Device } from "../../model/device.ts";
import { stat } from "../../runtime/async-files.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import { some } from "../../runtime/text.ts";
import { HungPaths } from "../hung-paths.ts";
import type { DeviceTree } from "./device-tree.ts";
import type { Clause, Rule, Values } from "./rule.ts";
import type { SysDevice } from "./sys-device.ts";

interface Failure {
  readonly clause: Clause;
  readonly values: Values;
}

interface Candidate {
  readonly device: string;
  readonly failed: readonly Failure[];
  readonly cost: number;
}

/** Explains a rule that matches nothing: names the nearest device, and the clauses that it fails. */
export async function explain(tree: DeviceTree, rule: Rule): Promise<string | undefined> {
  const hung = new HungPaths();
  // The scan's own warning names a hung path, behind which the match may be.
  if ((await rule.select(tree, hung)).length > 0 || hung.warnings().length > 0) return undefined;
  const { own, inherited, text, kind } = rule.parts;
  const rate = async (device: SysDevice): Promise<Candidate | undefined> => {
    if (kind && !(await kind.includes(device))) return undefined;
    const byAncestor = await Promise.all((await device.lineage()).map((ancestor) => failures(inherited, ancestor)));
    const failed = [...(await failures(own, device)), ...(minBy(byAncestor, cost) ?? [])];
    const node = await device.node();
    // A device without a node is rarely what was meant.
    return { device: node ? `/dev/${node}` : device.devpath, failed, cost: cost(failed) + (node ? 0 : 0.5) };
  };
  const candidates = await inBatches(await tree.devices(() => true, hung), (device) => rate(device).catch(hung.skip));
  const nearest = minBy(
    candidates.filter((one) => one !== undefined),
    (candidate) => candidate.cost,
  );
  if (!nearest) return kind && `nothing matches ${text}; this machine has no ${kind.name}`;
  const reasons = nearest.failed.map(({ clause, values }) => {
    const found = values?.join(" or ");
    return `${clause.text} (it has ${found ? JSON.stringify(found) : "none"})`;
  });
  const database = `${tree.roots.udev}/data`;
  const needsUdev =
    nearest.failed.some(({ clause }) => /^(ENV|TAG|SYMLINK)/.test(clause.text)) && !(await stat(database));
  const hint = needsUdev ? `; udev is not running here (there is no ${database})` : "";
  return `nothing matches ${text}; the nearest is ${nearest.device}, which fails ${reasons.join(" and ")}${hint}`;
}

/** Notices a rule that selects several kinds of node of one USB device, as one that is pasted from a rules file does. */
export function partsOfOneDevice(found: readonly Device[]): string[] {
  const byPort = Map.groupBy(found, ({ attributes }) => attributes.port);
  return [...byPort].flatMap(([port, parts]) => {
    const subsystems = new Set(parts.map(({ attributes }) => attributes.subsystem));
    if (!port || subsystems.size < 2) return [];
    const likeliest = [...subsystems].find((subsystem) => subsystem !== "usb");
    const nodes = some(parts.flatMap(({ nodes }) => nodes.map(({ hostPath }) => hostPath)));
    return `${nodes} are parts of one piece of hardware, and can go to different pods; add SUBSYSTEM=="${likeliest}" to the rule, or set group: hardware`;
  });
}

async function failures(clauses: readonly Clause[], device: SysDevice): Promise<Failure[]> {
  const results = await Promise.all(clauses.map(async (clause) => ({ clause, values: await clause.read(device) })));
  const failed = results.filter(({ clause, values }) => !clause.accepts(values));
  return Promise.all(
    failed.map(async ({ clause, values }) => ({ clause, values: (await clause.readAll?.(device)) ?? values })),
  );
}

/** Costs 1 for each failed clause, plus up to 0.4 for the edit distance from the wanted value. */
function cost(failed: readonly Failure[]): number {
  return failed.reduce((sum, { clause: { wanted }, values }) => {
    const distances = (values ?? [])
      .filter(Boolean)
      .map((value) => distance(wanted, value.slice(0, 200)) / Math.max(wanted.length, value.length));
    return sum + 1 + Math.min(0.4, ...distances.map((share) => share * 0.3));
  }, 0);
}

function minBy<T>(items: readonly T[], costOf: (item: T) => number): T | undefined {
  return items.reduce<T | undefined>(
    (best, item) => (best === undefined || costOf(item) < costOf(best) ? item : best),
    undefined,
  );
}
