import type { ResourceSpec } from "../../config/config.ts";
import type { Source, SourceContext } from "../source.ts";
import { DeviceTree } from "./device-tree.ts";
import { HotPlug } from "./hot-plug.ts";
import { identify } from "./identify.ts";
import type { Memory } from "./memory.ts";
import type { Rule } from "./rule.ts";
import { findSelected } from "./selected.ts";
import { udevRule } from "./udev.ts";
import { usbRule } from "./usb.ts";

export function rulesOf({ udev = [], usb = [] }: ResourceSpec): Rule[] {
  return [...udev.map(udevRule), ...usb.map(usbRule)];
}

/** The `udev` and `usb` sources. All share one view of sysfs and one watch for hot-plug. */
export class HardwareSources {
  private readonly tree: DeviceTree;
  private readonly listeners = new Set<() => void>();
  private hotPlug?: HotPlug;

  constructor(private readonly context: SourceContext) {
    this.tree = new DeviceTree(context.directories);
  }

  open(spec: ResourceSpec, memory: Memory, changed: () => void): Source {
    const { tree, listeners } = this;
    const { files, clock } = this.context;
    const rules = rulesOf(spec);
    listeners.add(changed);
    this.hotPlug ??= new HotPlug(tree, files, clock, () => {
      for (const listener of listeners) listener();
    });
    return {
      scan: async () => {
        const start = clock.now();
        const { found, warnings } = await findSelected(tree, rules).catch((error: unknown) => {
          tree.forgetAll(); // A read that failed is remembered like any other.
          throw error;
        });
        this.hotPlug?.charge(clock.now() - start);
        return { devices: identify(found, spec, memory), warnings: [...warnings, ...memory.save()] };
      },
      close: () => {
        listeners.delete(changed);
        if (listeners.size > 0) return;
        this.hotPlug?.close();
        this.hotPlug = undefined;
        tree.forgetAll();
      },
    };
  }
}
