import { stringify } from "yaml";
import { type ConfigText, parseConfig } from "../config/config.ts";
import { loadSettings } from "../config/load.ts";
import { InputError } from "../runtime/errors.ts";
import type { VendorName } from "../vendors/names.ts";
import type { NativeConfig, Translate } from "../vendors/vendor.ts";
import { type ExitStatus, print, printWarnings } from "./output.ts";
import { serve } from "./run.ts";

const TRANSLATORS: Record<VendorName, () => Promise<{ translate: Translate }>> = {
  "generic-device-plugin": () => import("../vendors/generic/translate.ts"),
  isolcpu_plugin: () => import("../vendors/isolcpus.ts"),
  "nvidia-device-plugin": () => import("../vendors/nvidia/translate.ts"),
};

/** `import` prints the same translated config that `as` runs, so the two cannot differ. */
export async function vendorCommand(verb: "as" | "import", vendor: VendorName, args: string[]): Promise<ExitStatus> {
  const { translate } = await TRANSLATORS[vendor]();
  const first = translate(args, process.env);
  if ("print" in first) return void print(...first.print.split("\n"));
  const asText = (config: NativeConfig): ConfigText => ({
    file: `(the settings of ${vendor}, translated)`,
    text: stringify({ version: 1, ...config }, { lineWidth: 0 }),
  });

  if (verb === "import") {
    parseConfig([asText(first.config)]);
    printWarnings(first.warnings);
    return void print(...asText(first.config).text.trimEnd().split("\n"));
  }

  // The directories come from devplugd's own config, since no vendor has flags for the agent's state.
  const settings = loadSettings(process.env.DEVPLUGD_CONFIG);
  const origin = {
    warnings: first.warnings,
    read(): ConfigText[] {
      const translation = translate(args, process.env);
      if ("print" in translation) throw new InputError("the settings now ask only for the version");
      origin.warnings = translation.warnings;
      return [asText(settings), asText(translation.config)];
    },
  };
  return serve(origin, { waitForDevices: Number(process.env.DEVPLUGD_WAIT_FOR_DEVICES) || 0 });
}
