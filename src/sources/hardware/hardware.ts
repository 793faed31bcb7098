import type { ResourceSpec } from "../../config/config.ts";
import type { Source, SourceContext } from "../source.ts";
import { DeviceTree } from "./device-tree.ts";
import { explain, partsOfOneDevice } from "./explain.ts";
import { HotPlug } from "./hot-plug.ts";
import { identify } from "./identify.ts";
import type { IdentityStore } from "./identity-store.ts";
import { inKfdTopology } from "./kfd.ts";
import type { Rule } from "./rule.ts";
import { findSelected } from "./selected.ts";
import { udevRule } from "./udev.ts";
import { usbRule } from "./usb.ts";

export function rulesOf({ udev = [], usb = [] }: ResourceSpec): Rule[] {
  return [...udev.map(udevRule), ...usb.map(usbRule)];
}

export interface TreeView {
  read<T>(reader: (tree: DeviceTree) => Promise<T>): Promise<T>;
  close(): void;
}

/** The `udev` and `usb` sources. All share one view of sysfs and one watch for hot-plug. */
export class HardwareSources {
  private readonly tree: DeviceTree;
  private readonly listeners = new Set<() => void>();
  private hotPlug?: HotPlug;

  constructor(private readonly context: SourceContext) {
    this.tree = new DeviceTree(context.directories);
  }

  open(spec: ResourceSpec, identities: IdentityStore, changed: () => void): Source {
    const rules = rulesOf(spec);
    const { read, close } = this.follow(changed);
    const { sys } = this.context.directories;
    return {
      async scan() {
        const { found, warnings, doubt } = await read((tree) => findSelected(tree, rules, spec.vfio));
        const kept = spec.kfd ? await inKfdTopology(found, sys) : found;
        const devices = await identify(kept, spec, identities);
        return { devices, warnings: [...warnings, ...identities.save()], doubt };
      },
      async explain() {
        const misses = await read((tree) => Promise.all(rules.map((rule) => explain(tree, rule))));
        return misses.filter((miss) => miss !== undefined);
      },
      advise: (found) => (spec.udev && spec.group === "none" ? partsOfOneDevice(found) : []),
      close,
    };
  }

  /** Gives access to the sysfs cache, and calls `changed` at each hot-plug event until it is closed. */
  follow(changed: () => void): TreeView {
    const { tree, listeners } = this;
    const { files, clock } = this.context;
    // Wrapped to be unique in the set: a caller may open a new view with the same callback before closing the old.
    const listener = (): void => changed();
    listeners.add(listener);
    this.hotPlug ??= new HotPlug(tree, files, clock, () => {
      for (const each of listeners) each();
    });
    return {
      read: async (reader) => {
        await this.hotPlug?.ready;
        const start = clock.now();
        const result = await reader(tree).catch((error: unknown) => {
          tree.invalidateAll(); // Otherwise the failed read would stay cached.
          throw error;
        });
        this.hotPlug?.recordScanTime(clock.now() - start);
        return result;
      },
      close: () => {
        listeners.delete(listener);
        if (listeners.size > 0) return;
        this.hotPlug?.close();
        this.hotPlug = undefined;
        tree.invalidateAll();
      },
    };
  }
}
