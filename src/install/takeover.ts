import { basename, join } from "node:path";
import takeoverText from "../../systemd/takeover.conf" with { type: "text" };
import { InputError } from "../runtime/errors.ts";
import { listDirectory, readText } from "../runtime/files.ts";
import type { VendorName } from "../vendors/names.ts";
import { put, removeDropIn } from "./changes.ts";
import { dropInDirectories, type Layout, pathInRoot, pathsUnder, SHIPPED_EXECUTABLE } from "./layout.ts";
import { removeOldSystemdDropIn } from "./old-systemd.ts";

/** Drop-ins apply in name order, and this one has to come after any that sets the vendor's command. */
const DROP_IN = "zz-devplugd.conf";

/** systemd's unit search path, highest precedence first. */
const UNIT_DIRECTORIES = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map((top) => `${top}/systemd/system`);

const USUAL_UNITS: Record<VendorName, readonly string[]> = {
  "generic-device-plugin": ["generic-device-plugin.service"],
  isolcpu_plugin: ["isolcpu_plugin.service"],
  "nvidia-device-plugin": ["nvidia-k8s-device-plugin.service", "nvidia-device-plugin.service"],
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
    const text = readUnit(root, name);
    if (text === undefined) continue;
    const command = [...text.matchAll(/^[ \t]*ExecStart[ \t]*=(.*)$/gm)].at(-1)?.[1]?.trim() ?? "";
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
  return put(pathInRoot(layout.root, join(dropInDirectories(layout)[0], `${name}.d`, DROP_IN)), text);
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

/** Joins the unit and its drop-ins, except devplugd's. Removes comments and joins continued lines. */
function readUnit(root: string, name: string): string | undefined {
  const directories = UNIT_DIRECTORIES.map((directory) => join(root, directory));
  const first = (path: string): string | undefined =>
    directories.map((directory) => readText(join(directory, path))).find((text) => text !== undefined);
  const main = first(name);
  if (!main) return undefined;
  const dropIns = [...new Set(directories.flatMap((directory) => listDirectory(join(directory, `${name}.d`))))]
    .filter((file) => file.endsWith(".conf") && file !== DROP_IN)
    .sort();
  return [main, ...dropIns.map((file) => first(`${name}.d/${file}`))]
    .join("\n\n")
    .replace(/\r/g, "")
    .replace(/^[ \t]*[#;].*\n/gm, "")
    .replace(/\\\n/g, " ");
}
