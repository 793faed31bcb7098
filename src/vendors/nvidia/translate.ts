import { InputError } from "../../runtime/errors.ts";
import type { Environment, NativeConfig, Translate, Translation } from "../vendor.ts";
import { choiceOf, chooseConfig } from "./config-choice.ts";
import { ConfigFollower } from "./config-follower.ts";
import { readNamedConfigs } from "./named-configs.ts";
import { nativeConfigOf } from "./native-config.ts";
import { PLUGIN, type PluginSettings } from "./plugin-settings.ts";
import { VendorSettings } from "./settings.ts";

export const translate: Translate = (args, env, verb, _, chosen) => {
  const settings = new VendorSettings(PLUGIN, args, env, chosen);
  const print = settings.requestedText;
  if (print) return { print };
  if (verb === "import") return imported(settings, args, env);
  if (settings.isOn("device-offers")) settings.refuse("device-offers", "goes only with import");
  return { config: nativeConfigOf(settings, env), warnings: settings.warnings };
};

export function followConfig(args: readonly string[], env: Environment): ConfigFollower | undefined {
  const settings = new VendorSettings(PLUGIN, args, env);
  return settings.requestedText ? undefined : new ConfigFollower(settings);
}

/** One config gives a node's config. Several give what it takes to make a DeviceOffer of each. */
function imported(settings: PluginSettings, args: readonly string[], givenEnv: Environment): Translation {
  const named = readNamedConfigs(settings);
  const env = { ...named?.env, ...givenEnv };
  const warnings = new Set<string>();
  // A name that is not among the configs gives the defaults.
  const configOf = (name = ""): NativeConfig => {
    const own = new VendorSettings(PLUGIN, args, env, named && (() => named.configs.get(name)));
    const config = nativeConfigOf(own, env);
    for (const warning of own.warnings) warnings.add(warning);
    return config;
  };
  const names = [...(named?.configs.keys() ?? [])];
  const choice = choiceOf(new VendorSettings(PLUGIN, args, env));
  if (names.length < 2 && !settings.isOn("device-offers")) {
    const name = named && choice.defaultConfig ? chooseConfig(names, undefined, choice) : names[0];
    return { config: configOf(name), warnings: [...warnings] };
  }

  const byName = new Map(names.map((name) => [name, configOf(name)]));
  let unlabelled: NativeConfig | undefined;
  try {
    unlabelled = configOf(names.length > 0 ? chooseConfig(names, undefined, choice) : undefined);
  } catch (error) {
    if (!(error instanceof InputError) || choice.defaultConfig || names.length === 0) throw error;
    warnings.add(`a node without the label ${choice.label} gets no GPU resource: ${error.message}`);
  }
  if (names.length > 1) warnings.add(`there are several configs, so each becomes a DeviceOffer: ${names.join(", ")}`);
  return {
    byLabel: { label: choice.label, byName, unlabelled, nodeSelector: named?.nodeSelector },
    warnings: [...warnings],
  };
}
