import type { ConfigText } from "../../../config/config.ts";
import { MIG_STRATEGIES } from "../../../config/nvidia-schema.ts";
import { NVIDIA_DOMAIN } from "../../../model/names.ts";
import { stat } from "../../../runtime/files.ts";
import type { LabelSettings } from "../../../sources/nvidia/node-labels.ts";
import type { Environment } from "../../vendor.ts";
import { COMMON_SETTINGS, DEFAULT_DRIVER_MOUNT, type Setting, VendorSettings } from "../settings.ts";

const DEFAULT_OUTPUT = "/etc/kubernetes/node-feature-discovery/features.d/gfd";
const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};
const DURATION_PART = /(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)/g;

const SETTINGS = {
  ...COMMON_SETTINGS,
  "config-file": { env: ["GFD_CONFIG_FILE", "CONFIG_FILE"] },
  "mig-strategy": { env: ["GFD_MIG_STRATEGY", "MIG_STRATEGY"], inFile: ({ flags }) => flags?.migStrategy },
  "fail-on-init-error": {
    boolean: true,
    env: ["GFD_FAIL_ON_INIT_ERROR", "FAIL_ON_INIT_ERROR"],
    inFile: ({ flags }) => flags?.failOnInitError,
  },
  oneshot: { boolean: true, env: ["GFD_ONESHOT"], inFile: ({ flags }) => flags?.gfd?.oneshot },
  "no-timestamp": { boolean: true, env: ["GFD_NO_TIMESTAMP"], inFile: ({ flags }) => flags?.gfd?.noTimestamp },
  "sleep-interval": {
    env: ["GFD_SLEEP_INTERVAL"],
    // In the file, a bare number is nanoseconds.
    inFile: ({ flags }) => flags?.gfd?.sleepInterval?.replace(/^\d+$/, "$&ns"),
  },
  "output-file": { aliases: ["output", "o"], env: ["GFD_OUTPUT_FILE"], inFile: ({ flags }) => flags?.gfd?.outputFile },
  "machine-type-file": { env: ["GFD_MACHINE_TYPE_FILE"], inFile: ({ flags }) => flags?.gfd?.machineTypeFile },
  "use-node-feature-api": {
    boolean: true,
    env: ["GFD_USE_NODE_FEATURE_API", "USE_NODE_FEATURE_API"],
    inFile: ({ flags }) => flags?.useNodeFeatureAPI,
  },
  "device-discovery-strategy": { inFile: ({ flags }) => flags?.deviceDiscoveryStrategy },
  "driver-root-ctr-path": {
    aliases: ["container-driver-root"],
    env: ["DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"],
    inFile: ({ flags }) => flags?.plugin?.containerDriverRoot,
  },
  "kube-api-qps": {},
  "kube-api-burst": {},
  namespace: {},
  "pod-name": {},
} satisfies Record<string, Setting>;

type Settings = VendorSettings<keyof typeof SETTINGS>;

export interface NodeFeatureTarget {
  readonly nodeName: string;
  readonly namespace: string;
  readonly podName?: string;
  readonly kubeconfig?: string;
  readonly rate: { readonly perSecond: number; readonly burst: number };
}

export interface GfdConfig {
  readonly labels: LabelSettings;
  readonly driverRoot: string;
  readonly failOnInitError: boolean;
  readonly oneshot: boolean;
  readonly hasTimestamp: boolean;
  readonly intervalMs: number;
  readonly machineTypeFile?: string;
  /** An empty path is the standard output. */
  readonly output: { readonly file: string } | NodeFeatureTarget;
  readonly warnings: readonly string[];
}

export function gfdSettings(
  args: readonly string[],
  env: Environment,
  chosen?: () => ConfigText | undefined,
): Settings {
  return new VendorSettings(
    { title: "GPU Feature Discovery", settings: SETTINGS, fileReader: "gfd" },
    args,
    env,
    chosen,
  );
}

export function gfdConfigOf(settings: Settings): GfdConfig {
  const strategy = settings.oneOf("device-discovery-strategy", ["auto", "nvml", "tegra", "vfio"]);
  if (strategy === "tegra" || strategy === "vfio")
    settings.refuse("device-discovery-strategy", `${strategy} is not supported`);
  const driverMount = settings.path("driver-root-ctr-path") ?? DEFAULT_DRIVER_MOUNT;
  return {
    labels: labelSettingsOf(settings),
    driverRoot: stat(driverMount) ? driverMount : "/",
    failOnInitError: settings.isOn("fail-on-init-error", true),
    oneshot: settings.isOn("oneshot"),
    hasTimestamp: !settings.isOn("no-timestamp"),
    intervalMs: intervalOf(settings),
    machineTypeFile: settings.raw("machine-type-file"),
    output: settings.isOn("use-node-feature-api", true)
      ? nodeFeatureTargetOf(settings)
      : { file: settings.raw("output-file") ?? DEFAULT_OUTPUT },
    warnings: settings.warnings,
  };
}

function labelSettingsOf(settings: Settings): LabelSettings {
  const { mps, timeSlicing } = settings.file.sharing ?? {};
  const sharing = mps ?? timeSlicing;
  return {
    mig: settings.oneOf("mig-strategy", MIG_STRATEGIES) ?? "none",
    usesMps: mps !== undefined,
    sharingOf(name) {
      // Of a resource that is listed twice, the plugin offers the larger count.
      const counts = sharing?.resources.filter((one) => [name, NVIDIA_DOMAIN + name].includes(one.name)) ?? [];
      if (counts.length === 0) return undefined;
      const replicas = Math.max(...counts.map((one) => one.replicas));
      return { replicas, strategy: mps ? "mps" : "time-slicing", isRenamed: sharing?.renameByDefault ?? false };
    },
  };
}

function intervalOf(settings: Settings): number {
  const text = settings.text("sleep-interval") ?? "60s";
  if (text === "infinite") return Infinity;
  if (text !== "0" && text.replace(DURATION_PART, "") !== "") {
    settings.refuse(
      "sleep-interval",
      `expected a duration such as 60s, or infinite; found ${JSON.stringify(text.slice(0, 80))}`,
    );
  }
  return text
    .matchAll(DURATION_PART)
    .reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNIT_MS[unit] ?? 0), 0);
}

function nodeFeatureTargetOf(settings: Settings): NodeFeatureTarget {
  const positive = (name: "kube-api-qps" | "kube-api-burst", byDefault: number): number => {
    const value = Number(settings.text(name) ?? byDefault);
    return value > 0 ? value : settings.refuse(name, "must be a number above 0");
  };
  const advice = "a NodeFeature needs it; for a features file, give --use-node-feature-api=false";
  return {
    nodeName: settings.text("node-name") ?? settings.refuse("node-name", advice),
    namespace: settings.text("namespace") ?? "default",
    podName: settings.text("pod-name"),
    kubeconfig: settings.text("kubeconfig"),
    rate: { perSecond: positive("kube-api-qps", 5), burst: positive("kube-api-burst", 10) },
  };
}
