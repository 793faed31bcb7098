import { basename, dirname } from "node:path";
import type * as v from "valibot";
import {
  FEATURES,
  ID_STRATEGIES,
  LIST_STRATEGIES,
  MAX_MPS_REPLICAS,
  MIG_STRATEGIES,
  type NvidiaSchema,
} from "../../config/nvidia-schema.ts";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY, KUBELET_SOCKET } from "../../kubelet/default-socket.ts";
import { NVIDIA_DOMAIN, resourceNameError } from "../../model/names.ts";
import { InputError } from "../../runtime/errors.ts";
import { readText, stat } from "../../runtime/files.ts";
import { type Environment, type NativeConfig, omitEmpty } from "../vendor.ts";
import type { PluginSettings } from "./plugin-settings.ts";
import { DEFAULT_DRIVER_MOUNT } from "./settings.ts";

/** What Bottlerocket's build of the plugin does otherwise than NVIDIA's. */
const BOTTLEROCKET = {
  omittedHooks: ["enable-cuda-compat", "update-application-profile", "apply-cuda-memory-limits"],
  mpsContainerRoot: "/run/nvidia/mps",
};

type Nvidia = v.InferInput<typeof NvidiaSchema>;
type Resource = NonNullable<NativeConfig["resources"]>[number];

/** The config that serves what NVIDIA's plugin does with these settings. */
export function nativeConfigOf(settings: PluginSettings, env: Environment): NativeConfig {
  refuseOtherPlatforms(settings);
  // Validated but unused: the agent always waits for a driver that loads late.
  settings.isOn("fail-on-init-error");
  return omitEmpty({
    resources: resourcesOf(settings, commonSettings(settings, env)),
    kubelet: kubeletOf(settings),
    log: settings.verbosity >= 4 ? { level: "debug" } : undefined,
  });
}

function isBottlerocket(settings: PluginSettings): boolean {
  return (
    settings.list("cdi-enabled-hooks").includes("create-lib-symlinks") ||
    /bottlerocket/.test(settings.text("container-path-root") ?? "") ||
    /^ID="?bottlerocket/m.test(readText("/etc/os-release") ?? "")
  );
}

function refuseOtherPlatforms(settings: PluginSettings): void {
  const strategy = settings.oneOf("device-discovery-strategy", ["auto", "nvml", "tegra"]) ?? "auto";
  if (strategy === "tegra" || (strategy === "auto" && stat("/etc/nv_tegra_release"))) {
    settings.refuse("device-discovery-strategy", "Tegra is not supported");
  }
  if (strategy === "auto" && stat("/dev/dxg")) settings.refuse("device-discovery-strategy", "WSL is not supported");
}

function commonSettings(settings: PluginSettings, env: Environment): Nvidia {
  if (settings.raw("device-list-strategy") === undefined && settings.file.flags?.plugin?.deviceListStrategy) {
    settings.warnings.push("deviceListStrategy is empty, so envvar is used; NVIDIA's plugin would give pods no GPU");
  }
  const [ignoreXids, fatalXids] = [
    xidsIn("DP_DISABLE_HEALTHCHECKS", env, settings),
    xidsIn("DP_ENABLE_HEALTHCHECKS", env, settings),
  ];
  const bottlerocket = isBottlerocket(settings) ? BOTTLEROCKET : undefined;
  return {
    idStrategy: settings.oneOf("device-id-strategy", ID_STRATEGIES),
    listStrategy: settings.someOf("device-list-strategy", LIST_STRATEGIES),
    passDeviceSpecs: settings.isOn("pass-device-specs") || undefined,
    features: FEATURES.filter((feature) => settings.isOn(`${feature}-enabled`)),
    imex: {
      channels: settings.someOf("imex-channel-ids", ["0"]).map(Number),
      required: settings.isOn("imex-required") || undefined,
    },
    cdi: {
      annotationPrefix: settings.text("cdi-annotation-prefix"),
      hookPath: settings.path("nvidia-cdi-hook-path"),
      containerPathRoot: settings.path("container-path-root"),
      featureFlags: settings.list("cdi-feature-flags"),
      disableHooks: [...new Set([...settings.list("cdi-disable-hooks"), ...(bottlerocket?.omittedHooks ?? [])])],
      enableHooks: settings.list("cdi-enabled-hooks"),
    },
    mpsContainerRoot: settings.file.sharing?.mps && bottlerocket?.mpsContainerRoot,
    health: { ignoreXids, fatalXids },
    // Without health checks, NVIDIA's plugin lets go of the GPUs too.
    keepOpen: ignoreXids.includes("all") && fatalXids.length === 0 ? false : undefined,
    ...rootsOf(settings),
  };
}

/** The agent may run on the host, so the driver's path in the plugin's container is used only where it exists. */
function rootsOf(settings: PluginSettings): Pick<Nvidia, "driverRoot" | "driverMount" | "devRoot"> {
  const [driverRoot, devRoot] = [settings.path("driver-root"), settings.path("dev-root")];
  const given = settings.path("driver-root-ctr-path");
  const driverMount = given ?? DEFAULT_DRIVER_MOUNT;
  if (stat(driverMount))
    return { driverRoot, driverMount: driverMount === (driverRoot ?? "/") ? undefined : driverMount, devRoot };
  if (given) settings.warnings.push(`there is no ${given}, so the driver is looked for in ${driverRoot ?? "/"}`);
  return { driverRoot, devRoot };
}

function xidsIn(variable: string, env: Environment, { warnings }: PluginSettings): string[] {
  const words = (env[variable] ?? "").split(",").map((word) => word.trim().toLowerCase());
  return words.filter(Boolean).flatMap((word) => {
    if (word === "all" || word === "xids") return "all";
    if (/^\d{1,9}$/.test(word)) return word;
    warnings.push(
      `${variable}: ${JSON.stringify(word.slice(0, 80))} is no XID and is ignored, as it is by NVIDIA's plugin`,
    );
    return [];
  });
}

function resourcesOf(settings: PluginSettings, common: Nvidia): Resource[] {
  const mig = settings.oneOf("mig-strategy", MIG_STRATEGIES);
  const policy = settings.oneOf("shared-devices-allocation-policy", ["distributed", "packed"]);
  const { mps, timeSlicing } = settings.file.sharing ?? {};
  const sharing = mps ?? timeSlicing;
  const key = `sharing.${mps ? "mps" : "timeSlicing"}`;
  const mpsRoot = mps && (settings.path("mps-root") ?? settings.refuse("mps-root", "sharing.mps needs it"));
  if (mps && mig === "mixed") settings.refuse("mig-strategy", "sharing.mps cannot be used with MIG");
  if (mps && timeSlicing) settings.warnings.push("sharing.timeSlicing is ignored, since there is sharing.mps");

  const resource = (name: string, nvidia: Nvidia): Resource => ({
    name: NVIDIA_DOMAIN + name,
    socket: `nvidia-${name}.sock`,
    registerEmpty: false,
    placement: policy === "packed" ? "pack" : undefined,
    nvidia: { ...nvidia, ...common },
  });
  const resources = new Map([["gpu", resource("gpu", { mig })]]);
  for (const { name: written, replicas } of sharing?.resources ?? []) {
    const name = written.startsWith(NVIDIA_DOMAIN) ? written.slice(NVIDIA_DOMAIN.length) : written;
    if ((NVIDIA_DOMAIN + name).length > 63)
      throw new InputError(`${key}: the name ${NVIDIA_DOMAIN + name} is over 63 characters`);
    if (mps && replicas > MAX_MPS_REPLICAS) throw new InputError(`${key}: at most ${MAX_MPS_REPLICAS} replicas`);
    const earlier = resources.get(name)?.replicas ?? 0;
    if (earlier)
      settings.warnings.push(`${key}: ${NVIDIA_DOMAIN + name} is listed twice, and the larger count is used`);
    if (earlier >= replicas) continue;
    const migProfile = mig === "mixed" ? /^mig-(\d+g\.\d+gb.*)$/.exec(name)?.[1] : undefined;
    if (resourceNameError(NVIDIA_DOMAIN + name) || (name !== "gpu" && !migProfile)) {
      settings.warnings.push(
        `${key}: ${NVIDIA_DOMAIN + name} is ignored, as it is by NVIDIA's plugin: no resource has that name`,
      );
      continue;
    }
    const onePerContainer = (sharing?.failRequestsGreaterThanOne ?? Boolean(mps)) || undefined;
    const shared = resource(sharing?.renameByDefault ? `${name}.shared` : name, {
      ...(migProfile ? { migProfile } : { mig }),
      onePerContainer,
      mpsRoot,
    });
    resources.set(name, { ...shared, replicas, replicaIds: "numbered" });
  }
  return [...resources.values()];
}

function kubeletOf(settings: PluginSettings): NativeConfig["kubelet"] {
  if (settings.raw("kubelet-socket") === "")
    settings.refuse("kubelet-socket", "serving without registering is not supported");
  const socket = settings.path("kubelet-socket");
  if (!socket) return undefined;
  if (basename(socket) !== KUBELET_SOCKET) settings.refuse("kubelet-socket", `must end in /${KUBELET_SOCKET}`);
  return dirname(socket) === DEFAULT_DEVICE_PLUGINS_DIRECTORY ? undefined : { devicePluginsDir: dirname(socket) };
}
