import type { DeviceTree } from "./device-tree.ts";
import { inBatches } from "./in-batches.ts";
import type { SysDevice } from "./sys-device.ts";

/** What a device has for a key: several values for tags and links, and undefined where it cannot be judged. */
export type Values = readonly string[] | undefined;

export interface Clause {
  readonly text: string;
  /** The value asked for, to tell a near miss from a far one. */
  readonly wanted: string;
  read(device: SysDevice): Values | Promise<Values>;
  accepts(values: Values): boolean;
}

export interface RuleParts {
  readonly text: string;
  /** Lets whole subsystems go unread. The clauses alone still decide a match. */
  wantsSubsystem(subsystem: string): boolean;
  /** What a near miss has to be, so that a console is not offered as the nearest to a USB stick. */
  readonly kind?: { readonly name: string; includes(device: SysDevice): boolean };
  /** Cheapest first. */
  readonly own: readonly Clause[];
  /** Must all hold on one device: this one or an ancestor. */
  readonly inherited: readonly Clause[];
}

/** A udev rule or a USB selector, ready to be matched. */
export class Rule {
  private readonly verdicts = new WeakMap<SysDevice, boolean>();
  private readonly inheritedVerdicts = new WeakMap<SysDevice, Promise<boolean>>();

  constructor(readonly parts: RuleParts) {}

  /** Only devices that it has not judged before cost anything. */
  async select(tree: DeviceTree): Promise<SysDevice[]> {
    const candidates = await tree.devices(this.parts.wantsSubsystem);
    await inBatches(
      candidates.filter((device) => !this.verdicts.has(device)),
      async (device) => this.verdicts.set(device, await this.matches(device)),
    );
    return candidates.filter((device) => this.verdicts.get(device));
  }

  private async matches(device: SysDevice): Promise<boolean> {
    const { own, inherited } = this.parts;
    return (await allHold(own, device)) && (inherited.length === 0 || this.holdsAtOrAbove(device));
  }

  private holdsAtOrAbove(device: SysDevice): Promise<boolean> {
    let verdict = this.inheritedVerdicts.get(device);
    if (!verdict) {
      const [, parent] = device.lineage;
      verdict = allHold(this.parts.inherited, device).then(
        (holds) => holds || (!!parent && this.holdsAtOrAbove(parent)),
      );
      this.inheritedVerdicts.set(device, verdict);
    }
    return verdict;
  }
}

async function allHold(clauses: readonly Clause[], device: SysDevice): Promise<boolean> {
  for (const clause of clauses) {
    const values = clause.read(device);
    if (!clause.accepts(values instanceof Promise ? await values : values)) return false;
  }
  return true;
}
