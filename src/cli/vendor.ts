import { stringify } from "yaml";
import { parseConfig } from "../config/config.ts";
import { orInputError } from "../config/errors.ts";
import { LastGoodStore } from "../config/last-good-store.ts";
import { loadSettings } from "../config/load.ts";
import type { FileRead } from "../config/selection.ts";
import { InputError } from "../runtime/errors.ts";
import type { VendorName } from "../vendors/names.ts";
import type { NativeConfig, Translate } from "../vendors/vendor.ts";
import { type ExitStatus, print, printWarnings } from "./output.ts";
import { serve } from "./run.ts";

const TRANSLATORS: Record<VendorName, () => Promise<{ translate: Translate }>> = {
  "generic-device-plugin": () => import("../vendors/generic/translate.ts"),
  isolcpu_plugin: () => import("../vendors/isolcpus.ts"),
  "nvidia-device-plugin": () => import("../vendors/nvidia/translate.ts"),
  "smarter-device-manager": () => import("../vendors/smarter.ts"),
};

/** `import` prints the translation that `as` runs, so their resources cannot differ. */
export async function vendorCommand(verb: "as" | "import", vendor: VendorName, args: string[]): Promise<ExitStatus> {
  const { translate } = await TRANSLATORS[vendor]();
  const file = `(the settings of ${vendor}, translated)`;
  // The directories come from devplugd's own config, since no vendor has flags for the agent's state.
  const settings = await loadSettings(process.env.DEVPLUGD_CONFIG);
  const { dev } = settings.directories;
  if (verb === "import") {
    const translation = translate(args, process.env, verb, dev);
    if ("print" in translation) return void print(...translation.print.split("\n"));
    const text = asText(translation.config);
    parseConfig([{ file, text }]);
    printWarnings(translation.warnings);
    return void print(...text.trimEnd().split("\n"));
  }

  // Records the variables that the translation reads: a stored config is used only with the same flags and variables.
  const variables: Record<string, string | null> = {};
  const env = new Proxy(process.env, {
    get(all, name: string) {
      variables[name] = all[name] ?? null;
      return all[name];
    },
  });
  const first = orInputError(() => translate(args, env, verb, dev));
  if ("print" in first) return void print(...first.print.split("\n"));

  const directories = { file: "(devplugd's directories)", text: asText(settings) };
  const origin = {
    isVendorMode: true,
    store: new LastGoodStore([vendor, ...args], { variables }),
    warnings: [] as readonly string[],
    async read(): Promise<FileRead[]> {
      const translation = orInputError(() => translate(args, env, verb, dev));
      if (translation instanceof InputError) return [directories, { file, error: translation.message }];
      if ("print" in translation) return [directories, { file, error: "the settings now ask only for the version" }];
      origin.warnings = translation.warnings;
      return [directories, { file, text: asText(translation.config) }];
    },
  };
  return serve(origin, { waitForDevices: Number(process.env.DEVPLUGD_WAIT_FOR_DEVICES) || 0 });
}

function asText(config: NativeConfig): string {
  return stringify({ version: 1, ...config }, { lineWidth: 0 });
}
