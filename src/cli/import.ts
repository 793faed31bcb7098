import { parseConfig } from "../config/config.ts";
import { loadSettings } from "../config/load.ts";
import { VENDORS } from "../vendors/load.ts";
import type { VendorName } from "../vendors/names.ts";
import { configTextOf } from "../vendors/vendor.ts";
import { type ExitStatus, print, printWarnings } from "./output.ts";

export async function importSettings(vendor: VendorName, args: string[]): Promise<ExitStatus> {
  const { translate } = await VENDORS[vendor]();
  const { dev } = (await loadSettings(process.env.DEVPLUGD_CONFIG)).directories;
  const translation = translate(args, process.env, "import", dev);
  if ("print" in translation) return void print(...translation.print.split("\n"));

  const configs =
    "config" in translation
      ? [translation.config]
      : [...translation.byLabel.byName.values(), translation.byLabel.unlabelled ?? {}];
  for (const config of configs) parseConfig([configTextOf(vendor, config)]);
  const { text, warnings } =
    "config" in translation
      ? { ...configTextOf(vendor, translation.config), warnings: [] }
      : (await import("../cluster/imported-offers.ts")).offersFor(translation.byLabel);
  printWarnings([...translation.warnings, ...warnings]);
  return void print(...text.trimEnd().split("\n"));
}
