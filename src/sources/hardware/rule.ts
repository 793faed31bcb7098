import { inBatches } from "../../runtime/in-batches.ts";
import type { HungPaths } from "../hung-paths.ts";
import type { DeviceTree } from "./device-tree.ts";
import type { SysDevice } from "./sys-device.ts";

/** A device's values for a key: several for tags and links. Undefined fails both `==` and `!=`. */
export type Values = readonly string[] | undefined;

export interface Clause {
  readonly text: string;
  /** The rule's pattern, which `explain` uses to rank near misses. */
  readonly wanted: string;
  read(device: SysDevice): Values | Promise<Values>;
  accepts(values: Values): boolean;
  /** For `explain`, where `read` gives only the values that match. */
  readAll?(device: SysDevice): Values | Promise<Values>;
}

export interface RuleParts {
  readonly text: string;
  /** Lets the scan skip whole subsystems. It is only an optimisation: the clauses decide a match. */
  wantsSubsystem(subsystem: string): boolean;
  /** Limits the near misses in `explain`, so that a console is not reported as the nearest to a USB selector. */
  readonly kind?: { readonly name: string; includes(device: SysDevice): Promise<boolean> };
  /** The clauses on the device itself, cheapest first. */
  readonly own: readonly Clause[];
  /** The parent clauses, such as ATTRS. All must match the same device: this one or an ancestor. */
  readonly inherited: readonly Clause[];
}

/** A udev rule or a USB selector, ready to be matched. */
export class Rule {
  private readonly results = new WeakMap<SysDevice, boolean>();
  private readonly inheritedResults = new WeakMap<SysDevice, Promise<boolean>>();

  constructor(readonly parts: RuleParts) {}

  /** Returns the matching devices. Results are cached, so only new or invalidated devices are read. */
  async select(tree: DeviceTree, hung: HungPaths): Promise<SysDevice[]> {
    const candidates = await tree.devices(this.parts.wantsSubsystem, hung);
    await inBatches(
      candidates.filter((device) => !this.results.has(device)),
      (device) => this.matches(device).then((matches) => this.results.set(device, matches), hung.skip),
    );
    return candidates.filter((device) => this.results.get(device));
  }

  private async matches(device: SysDevice): Promise<boolean> {
    const { own, inherited } = this.parts;
    return (await allMatch(own, device)) && (inherited.length === 0 || this.matchesAtOrAbove(device));
  }

  private matchesAtOrAbove(device: SysDevice): Promise<boolean> {
    let result = this.inheritedResults.get(device);
    if (!result) {
      result = allMatch(this.parts.inherited, device).then(async (matched) => {
        const [, parent] = matched ? [] : await device.lineage();
        return parent ? this.matchesAtOrAbove(parent) : matched;
      });
      this.inheritedResults.set(device, result);
    }
    return result;
  }
}

async function allMatch(clauses: readonly Clause[], device: SysDevice): Promise<boolean> {
  for (const clause of clauses) {
    const values = clause.read(device);
    if (!clause.accepts(values instanceof Promise ? await values : values)) return false;
  }
  return true;
}
