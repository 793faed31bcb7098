import { stringify } from "yaml";
import { parseConfig } from "../config/config.ts";
import { loadConfig } from "../config/load.ts";
import { InputError } from "../runtime/errors.ts";
import { translate } from "../vendors/nvidia/translate.ts";
import { print } from "./output.ts";
import type { ExitStatus } from "./program.ts";
import { serve } from "./run.ts";

export async function vendorCommand(verb: "as" | "import", vendor: string, args: string[]): Promise<ExitStatus> {
  if (vendor !== "nvidia-device-plugin") throw new InputError(`unknown vendor ${vendor}`);
  const translation = translate(args, process.env);
  if ("print" in translation) return void print(...translation.print.split("\n"));
  const text = stringify({ version: 1, ...translation.config });
  const config = parseConfig([{ file: `(${vendor}'s settings)`, text }]);
  if (verb === "import") {
    for (const warning of translation.warnings) console.error(`warning: ${warning}`);
    return void print(...text.trimEnd().split("\n"));
  }
  // Where the agent keeps its own files is the node's business, and no vendor has a flag for it.
  const { directories, kubelet } = process.env.DEVPLUGD_CONFIG ? loadConfig(process.env.DEVPLUGD_CONFIG) : config;
  return serve({ ...config, directories, kubelet: { ...kubelet, ...config.kubelet } }, {}, translation.warnings);
}
