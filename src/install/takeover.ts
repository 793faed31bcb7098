import { basename, join } from "node:path";
import takeoverText from "../../systemd/takeover.conf" with { type: "text" };
import { InputError } from "../runtime/errors.ts";
import { listDirectory, readText } from "../runtime/files.ts";
import type { VendorName } from "../vendors/names.ts";
import { put, removeDropIn } from "./changes.ts";
import { dropInDirectories, type Layout, pathInRoot, pathsUnder, SHIPPED_EXECUTABLE } from "./layout.ts";
import { removeOldSystemdDropIn } from "./old-systemd.ts";
import { commandsOf, readUnit } from "./unit-file.ts";

/** Drop-ins apply in name order, and this one has to come after any that sets the vendor's command. */
const DROP_IN = "zz-devplugd.conf";

const USUAL_UNITS: Record<VendorName, readonly string[]> = {
  "generic-device-plugin": ["generic-device-plugin.service"],
  isolcpu_plugin: ["isolcpu_plugin.service"],
  "nvidia-device-plugin": ["nvidia-k8s-device-plugin.service", "nvidia-device-plugin.service"],
  "smarter-device-manager": ["smarter-device-manager.service", "smarter-device-management.service"],
};

export interface VendorUnit {
  readonly name: string;
  readonly vendor: VendorName;
  /** The arguments as the unit has them, so that systemd's quoting, variables and specifiers keep their meaning. */
  readonly args: string;
  /** The unit has Requires= or BindsTo= on kubelet, so it stops with kubelet. No drop-in can remove that. */
  readonly boundToKubelet: boolean;
}

export function findVendorUnit(root: string, vendor: VendorName, given: string | undefined): VendorUnit {
  if (given !== undefined && !/^\w[\w:.-]*$/.test(given)) throw new InputError("--unit must be the name of a service");
  const names = given ? [given.replace(/(\.service)?$/, ".service")] : USUAL_UNITS[vendor];
  for (const name of names) {
    const text = readUnit(root, name, DROP_IN);
    if (text === undefined) continue;
    const command = commandsOf(text, "ExecStart").at(-1) ?? "";
    const [, program = "", args = ""] = /^[-+!]*"?([^\s"@:]+)"?(\s.*)?$/.exec(command) ?? [];
    // Refuses a wrapper script: replacing it would lose any settings in it.
    if (![vendor, ...USUAL_UNITS[vendor].map((unit) => basename(unit, ".service"))].includes(basename(program))) {
      throw new InputError(
        `${name} does not start the plugin itself, but runs: ${command}\nPut "devplugd as ${vendor}" in the plugin's place by hand.`,
      );
    }
    return { name, vendor, args, boundToKubelet: /^[ \t]*(Requires|BindsTo)[ \t]*=.*\bkubelet\b/m.test(text) };
  }
  throw new InputError(`there is no ${names.join(" or ")} to take over; name the plugin's unit with --unit`);
}

export function takeOver(layout: Layout, { name, vendor, args }: VendorUnit): string[] {
  const text = takeoverText
    .replaceAll(SHIPPED_EXECUTABLE, pathsUnder(layout.prefix).executable)
    .replace("as VENDOR", () => `as ${vendor}${args}`);
  return put(takeoverPath(layout, name), text);
}

export function takeoverPath(layout: Layout, unit: string): string {
  return pathInRoot(layout.root, join(dropInDirectories(layout)[0], `${unit}.d`, DROP_IN));
}

export function removeTakeover(layout: Layout, unit: string): string[] {
  const paths = dropInDirectories(layout).map((directory) =>
    pathInRoot(layout.root, join(directory, `${unit}.d`, DROP_IN)),
  );
  return [...removeOldSystemdDropIn(layout, unit), ...paths.flatMap(removeDropIn)];
}

/** The units that run devplugd in place of this vendor, or of any. */
export function takenOverUnits(layout: Layout, vendor?: VendorName): string[] {
  const dropIns = takeoverDropIns(layout).filter(({ text }) => text.includes(`devplugd as ${vendor ?? ""}`));
  return [...new Set(dropIns.map(({ unit }) => unit))];
}

export function takeoverDropIns(layout: Layout): { unit: string; text: string }[] {
  return dropInDirectories(layout).flatMap((directory) =>
    listDirectory(join(layout.root, directory))
      .filter((name) => name.endsWith(".service.d"))
      .flatMap((name) => {
        const text = readText(join(layout.root, directory, name, DROP_IN));
        return text === undefined ? [] : { unit: basename(name, ".d"), text };
      }),
  );
}
