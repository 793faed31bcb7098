import { join } from "node:path";
import { GPU_CONFIG_LABEL } from "../../model/names.ts";
import { cannot, InputError } from "../../runtime/errors.ts";
import { listDirectory, stat } from "../../runtime/files.ts";
import { some } from "../../runtime/text.ts";
import type { CommonSettings } from "./settings.ts";

const FALLBACKS = ["named", "single", "empty"] as const;

/** How NVIDIA's config-manager chooses among named configs. */
export interface Choice {
  readonly label: string;
  readonly defaultConfig?: string;
  readonly fallbacks: readonly (typeof FALLBACKS)[number][];
}

/** The default fallbacks are those of NVIDIA's chart. */
export function choiceOf(settings: CommonSettings): Choice {
  const isGiven = settings.raw("fallback-strategies") !== undefined;
  return {
    label: settings.text("node-label") ?? GPU_CONFIG_LABEL,
    defaultConfig: settings.text("default-config"),
    fallbacks: isGiven ? settings.someOf("fallback-strategies", FALLBACKS) : ["named", "single"],
  };
}

/** The config for a node whose label has this value. Undefined means an empty one. A wrong name has no fallback. */
export function chooseConfig(names: readonly string[], value: string | undefined, choice: Choice): string | undefined {
  const known = names.length > 0 ? `the configs are ${some(names, 20)}` : "there is no config";
  const wanted = value || choice.defaultConfig;
  if (wanted) {
    if (names.includes(wanted)) return wanted;
    throw new InputError(
      `${value ? `the label ${choice.label}` : "the default config"} is ${JSON.stringify(wanted)}, but ${known}`,
    );
  }
  for (const fallback of names.length > 0 ? choice.fallbacks : []) {
    if (fallback === "named" && names.includes("default")) return "default";
    if (fallback === "single" && names.length === 1) return names[0];
    if (fallback === "empty") return undefined;
  }
  throw new InputError(`there is no default config, and no fallback applies; ${known}`);
}

/** The configs in a mounted ConfigMap, whose own entries begin with two dots. */
export function configNamesIn(directory: string): string[] {
  try {
    return listDirectory(directory)
      .filter((name) => !name.startsWith("..") && stat(join(directory, name))?.isDirectory() === false)
      .sort();
  } catch (error) {
    throw new InputError(cannot(`read ${directory}`, error).message);
  }
}
