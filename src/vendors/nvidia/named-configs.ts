import { join } from "node:path";
import * as v from "valibot";
import type { ConfigText } from "../../config/config.ts";
import { LATER_DOCUMENTS, readYaml } from "../../config/yaml-reader.ts";
import { InputError } from "../../runtime/errors.ts";
import type { Environment } from "../vendor.ts";
import { configNamesIn } from "./config-choice.ts";
import { readVendorFile } from "./config-file.ts";
import type { CommonSettings } from "./settings.ts";

const Text = v.optional(v.string());
const Texts = v.optional(v.array(v.string()));
const TextByName = v.optional(v.record(v.string(), v.string()));
const CHART_MPS_ROOT = "/run/nvidia/mps";

/** The chart passes these values as variables, so they override every named config. */
const VARIABLES = {
  migStrategy: "MIG_STRATEGY",
  failOnInitError: "FAIL_ON_INIT_ERROR",
  deviceListStrategy: "DEVICE_LIST_STRATEGY",
  deviceIDStrategy: "DEVICE_ID_STRATEGY",
  deviceDiscoveryStrategy: "DEVICE_DISCOVERY_STRATEGY",
  nvidiaDriverRoot: "NVIDIA_DRIVER_ROOT",
  nvidiaDevRoot: "NVIDIA_DEV_ROOT",
  gdsEnabled: "GDS_ENABLED",
  mofedEnabled: "MOFED_ENABLED",
  gdrcopyEnabled: "GDRCOPY_ENABLED",
  compatWithCPUManager: "PASS_DEVICE_SPECS",
};

/** What is read of a ConfigMap, or of the values of NVIDIA's chart. All else in them is about pods. */
const Wrapper = v.strictObject({
  kind: Text,
  data: TextByName,
  config: v.optional(v.strictObject({ name: Text, map: TextByName, default: Text, fallbackStrategies: Texts })),
  ...v.entriesFromList(Object.keys(VARIABLES) as (keyof typeof VARIABLES)[], Texts),
  mps: v.optional(v.strictObject({ root: Text })),
  cdi: v.optional(v.strictObject({ nvidiaHookPath: Text, featureFlags: Texts })),
  nodeSelector: TextByName,
  devicePlugin: v.optional(v.strictObject({ config: v.optional(v.strictObject({})) })),
  // These mark the plugin's own file.
  version: Text,
  flags: v.optional(v.strictObject({})),
  sharing: v.optional(v.strictObject({})),
});

export interface NamedConfigs {
  readonly configs: ReadonlyMap<string, ConfigText>;
  /** The variables that NVIDIA's chart would set. */
  readonly env: Environment;
  readonly nodeSelector?: Readonly<Record<string, string>>;
}

/** Reads a source directory, a ConfigMap or Helm values. Undefined if the settings name none of those. */
export function readNamedConfigs(settings: CommonSettings): NamedConfigs | undefined {
  const [directory, path] = [settings.text("config-file-srcdir"), settings.text("config-file")];
  if (directory) {
    const names = configNamesIn(directory);
    if (names.length === 0) settings.refuse("config-file-srcdir", `${directory} has no config`);
    return { configs: new Map(names.map((name) => [name, readVendorFile(join(directory, name))])), env: {} };
  }
  if (!path) return undefined;
  let hasMoreDocuments = false;
  const likeGo = {
    onIgnored: ({ name }: { name: string }) => (hasMoreDocuments ||= name === LATER_DOCUMENTS),
    warn() {},
  };
  const wrapper = readYaml(path, readVendorFile(path).text, Wrapper, { likeGo })[0]?.value ?? {};
  const { kind, data, config, mps, cdi, nodeSelector, devicePlugin, version, flags, sharing } = wrapper;
  if (version || flags || sharing || Object.keys(wrapper).length === 0) return undefined;

  const refuse = (cause: string): never => {
    throw new InputError(`${path}: ${cause}`);
  };
  const advice =
    "import the ConfigMap that holds the plugin's configs, as kubectl get configmap NAME -o yaml prints it";
  if (hasMoreDocuments) refuse("it has several YAML documents; import one ConfigMap, or one chart's values, at a time");
  if (kind && kind !== "ConfigMap") refuse(`it is a ${kind}; ${advice}`);
  if (devicePlugin?.config) refuse(`these are the GPU Operator's values; ${advice}`);
  if (config?.name && Object.keys(config.map ?? {}).length === 0)
    refuse(`config.name puts the configs in ${config.name}; ${advice}`);
  if (kind && Object.keys(data ?? {}).length === 0) refuse("the ConfigMap has no data");

  const texts = Object.entries(data ?? config?.map ?? {});
  const values = Object.entries(VARIABLES).map(([key, name]) => [name, wrapper[key as keyof typeof VARIABLES]?.join()]);
  return {
    configs: new Map(texts.map(([name, text]) => [name, { file: `${path}[${name}]`, text }])),
    env: {
      ...Object.fromEntries(values),
      MPS_ROOT: mps?.root ?? CHART_MPS_ROOT,
      NVIDIA_CDI_HOOK_PATH: cdi?.nvidiaHookPath,
      CDI_FEATURE_FLAGS: cdi?.featureFlags?.join(),
      DEFAULT_CONFIG: config?.default,
      FALLBACK_STRATEGIES: config?.fallbackStrategies?.join(),
    },
    nodeSelector,
  };
}
