import { orInputError } from "../config/errors.ts";
import { LastGoodStore } from "../config/last-good-store.ts";
import { loadSettings } from "../config/load.ts";
import type { FileRead } from "../config/selection.ts";
import { InputError } from "../runtime/errors.ts";
import { VENDORS } from "../vendors/load.ts";
import type { ProgramName } from "../vendors/names.ts";
import { configTextOf, type Translation, translatedFileOf } from "../vendors/vendor.ts";
import { untilChosen } from "./follower.ts";
import { type ExitStatus, print } from "./output.ts";

export async function runAs(vendor: ProgramName, args: string[]): Promise<ExitStatus> {
  // NVIDIA's config-manager may send this at any time, also before there is a config to reload.
  process.on("SIGHUP", () => {});
  if (vendor === "gpu-feature-discovery") return (await import("./gpu-feature-discovery.ts")).gpuFeatureDiscovery(args);
  const { translate, followConfig } = await VENDORS[vendor]();
  // The directories come from devplugd's own config, since no vendor has flags for the agent's state.
  const settings = await loadSettings(process.env.DEVPLUGD_CONFIG);

  // Records the variables that the translation reads: a stored config is used only with the same flags and variables.
  const variables: Record<string, string | null> = {};
  const env = new Proxy(process.env, {
    get(all, name: string) {
      variables[name] = all[name] ?? null;
      return all[name];
    },
  });
  const store = new LastGoodStore([vendor, ...args], { variables });
  const follower = followConfig?.(args, env);
  // At a boot, the stored config serves until the API server has answered.
  if (follower?.waitingFor && (await store.read(settings.directories.state)).length === 0) await untilChosen(follower);
  const translateNow = (): Translation | InputError =>
    orInputError(() => translate(args, env, "as", settings.directories.dev, follower?.read.bind(follower)));
  const first = translateNow();
  if ("print" in first) return void print(...first.print.split("\n"));

  const directories = { ...configTextOf(vendor, settings), file: "(devplugd's directories)" };
  const file = translatedFileOf(vendor);
  const origin = {
    isVendorMode: true,
    store,
    warnings: [] as readonly string[],
    follow: follower?.follow.bind(follower),
    async read(): Promise<FileRead[]> {
      const translation = translateNow();
      if (translation instanceof InputError) return [directories, { file, error: translation.message }];
      if (!("config" in translation))
        return [directories, { file, error: "the settings now ask only for the version" }];
      origin.warnings = translation.warnings;
      return [directories, configTextOf(vendor, translation.config)];
    },
  };
  const { serve } = await import("./run.ts");
  return serve(origin, { waitForDevices: Number(process.env.DEVPLUGD_WAIT_FOR_DEVICES) || 0 });
}
