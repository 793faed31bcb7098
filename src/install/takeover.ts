import { basename, join } from "node:path";
import takeoverText from "../../systemd/takeover.conf" with { type: "text" };
import { parseConfig } from "../config/config.ts";
import { UnreadableFileError } from "../config/text-file.ts";
import { InputError, messageOf } from "../runtime/errors.ts";
import { listDirectory, readText } from "../runtime/files.ts";
import { VENDORS } from "../vendors/load.ts";
import type { VendorName } from "../vendors/names.ts";
import { configTextOf } from "../vendors/vendor.ts";
import { put, removeDropIn } from "./changes.ts";
import { dropInDirectories, type Layout, pathInRoot, pathsUnder, SHIPPED_EXECUTABLE } from "./layout.ts";
import { removeOldSystemdDropIn } from "./old-systemd.ts";
import { argumentsOf, environmentOf, readUnit, valuesOf } from "./unit-file.ts";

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
  readonly env: Readonly<Record<string, string>>;
  /** The unit has Requires= or BindsTo= on kubelet, so it stops with kubelet. No drop-in can remove that. */
  readonly boundToKubelet: boolean;
}

export function findVendorUnit(root: string, vendor: VendorName, given: string | undefined): VendorUnit {
  if (given !== undefined && !/^\w[\w:.-]*$/.test(given)) throw new InputError("--unit must be the name of a service");
  const names = given ? [given.replace(/(\.service)?$/, ".service")] : USUAL_UNITS[vendor];
  for (const name of names) {
    const text = readUnit(root, name, DROP_IN);
    if (text === undefined) continue;
    const command = valuesOf(text, "ExecStart").at(-1) ?? "";
    const [, program = "", args = ""] = /^[-+!]*"?([^\s"@:]+)"?(\s.*)?$/.exec(command) ?? [];
    // Refuses a wrapper script: replacing it would lose any settings in it.
    if (![vendor, ...USUAL_UNITS[vendor].map((unit) => basename(unit, ".service"))].includes(basename(program))) {
      throw new InputError(
        `${name} does not start the plugin itself, but runs: ${command}\nPut "devplugd as ${vendor}" in the plugin's place by hand.`,
      );
    }
    return {
      name,
      vendor,
      args,
      env: environmentOf(root, text),
      boundToKubelet: /^[ \t]*(Requires|BindsTo)[ \t]*=.*\bkubelet\b/m.test(text),
    };
  }
  throw new InputError(`there is no ${names.join(" or ")} to take over; name the plugin's unit with --unit`);
}

/**
 * Throws unless devplugd can run with the unit's arguments, variables and files. Unless the unit is running, a file that
 * cannot be read only gives a note, since it may be written at boot.
 */
export async function checkSettings({ name, vendor, args, env }: VendorUnit, isRunning: boolean): Promise<string[]> {
  const { translate } = await VENDORS[vendor]();
  try {
    const translation = translate(argumentsOf(args, env), env, "as");
    if ("config" in translation) parseConfig([configTextOf(vendor, translation.config)]);
    return [];
  } catch (error) {
    // Only systemd can fill in a specifier such as %H.
    const hasSpecifier = /%\w/.test(messageOf(error));
    if (hasSpecifier || (error instanceof UnreadableFileError && !isRunning)) {
      return [`Note: the settings of ${name} were not all checked: ${messageOf(error)}`];
    }
    throw new InputError(
      `${name} was left as it is, since devplugd could not start with its settings:\n${messageOf(error)}`,
    );
  }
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
