import { basename, dirname } from "node:path";
import type * as v from "valibot";
import {
  FEATURES,
  ID_STRATEGIES,
  LIST_STRATEGIES,
  MIG_STRATEGIES,
  type NvidiaSchema,
} from "../../config/nvidia-schema.ts";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY, KUBELET_SOCKET } from "../../kubelet/default-socket.ts";
import { resourceNameError } from "../../model/names.ts";
import { InputError } from "../../runtime/errors.ts";
import { stat } from "../../runtime/files.ts";
import { VERSION } from "../../version.ts";
import { type Environment, type NativeConfig, omitEmpty, type Translate } from "../vendor.ts";
import { FLAGS, VendorSettings } from "./settings.ts";

const DOMAIN = "nvidia.com/";
const MAX_MPS_REPLICAS = 48;
const BANNER = `devplugd ${VERSION}, standing in for NVIDIA's device plugin 0.20`;

type Nvidia = v.InferInput<typeof NvidiaSchema>;
type Resource = NonNullable<NativeConfig["resources"]>[number];

export const translate: Translate = (args, env) => {
  const settings = new VendorSettings(args, env);
  if (settings.isOn("help")) return { print: help() };
  // In NVIDIA's plugin a bare -v prints the version. With a number, it is taken as klog's verbosity.
  const verbosity = Number(settings.text("v") ?? 0);
  if (settings.isOn("version") || (Number.isNaN(verbosity) && settings.isOn("v"))) return { print: BANNER };

  refuseOtherPlatforms(settings);
  // Validated but unused: the agent always waits for a driver that loads late.
  settings.isOn("fail-on-init-error");
  const config: NativeConfig = {
    resources: resourcesOf(settings, commonSettings(settings, env)),
    kubelet: kubeletOf(settings),
    log: verbosity >= 4 ? { level: "debug" } : undefined,
  };
  return { config: omitEmpty(config), warnings: settings.warnings };
};

function help(): string {
  const lines = FLAGS.filter(({ names }) => names[0] !== "v").map(
    ({ names, boolean }) => `  ${names.map((name) => `--${name}`).join(", ")}${boolean ? "" : " VALUE"}`,
  );
  return [BANNER, "", "Flags, which mean what they mean to that plugin:", ...lines].join("\n");
}

function refuseOtherPlatforms(settings: VendorSettings): void {
  const strategy = settings.oneOf("device-discovery-strategy", ["auto", "nvml", "tegra"]) ?? "auto";
  if (strategy === "tegra" || (strategy === "auto" && stat("/etc/nv_tegra_release"))) {
    settings.refuse("device-discovery-strategy", "Tegra is not supported");
  }
  if (strategy === "auto" && stat("/dev/dxg")) settings.refuse("device-discovery-strategy", "WSL is not supported");
}

function commonSettings(settings: VendorSettings, env: Environment): Nvidia {
  if (settings.raw("device-list-strategy") === undefined && settings.file.flags?.plugin?.deviceListStrategy) {
    settings.warnings.push("deviceListStrategy is empty, so envvar is used; NVIDIA's plugin would give pods no GPU");
  }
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
      disableHooks: settings.list("cdi-disable-hooks"),
      enableHooks: settings.list("cdi-enabled-hooks"),
    },
    health: {
      ignoreXids: xidsIn("DP_DISABLE_HEALTHCHECKS", env, settings),
      fatalXids: xidsIn("DP_ENABLE_HEALTHCHECKS", env, settings),
    },
    ...rootsOf(settings),
  };
}

/** The agent runs on the host, so the driver's path in the plugin's container is used only if the host has it too. */
function rootsOf(settings: VendorSettings): Pick<Nvidia, "driverRoot" | "devRoot"> {
  const [driverRoot, devRoot] = [settings.path("driver-root"), settings.path("dev-root")];
  const containerRoot = settings.path("driver-root-ctr-path");
  if (containerRoot && stat(containerRoot)) return { driverRoot: containerRoot, devRoot: devRoot ?? driverRoot ?? "/" };
  if (containerRoot)
    settings.warnings.push(`there is no ${containerRoot}, so the driver is looked for in ${driverRoot ?? "/"}`);
  return { driverRoot, devRoot };
}

function xidsIn(variable: string, env: Environment, { warnings }: VendorSettings): string[] {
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

function resourcesOf(settings: VendorSettings, common: Nvidia): Resource[] {
  const mig = settings.oneOf("mig-strategy", MIG_STRATEGIES);
  const policy = settings.oneOf("shared-devices-allocation-policy", ["distributed", "packed"]);
  const { mps, timeSlicing } = settings.file.sharing ?? {};
  const sharing = mps ?? timeSlicing;
  const key = `sharing.${mps ? "mps" : "timeSlicing"}`;
  const mpsRoot = mps && (settings.path("mps-root") ?? settings.refuse("mps-root", "sharing.mps needs it"));
  if (mps && mig === "mixed") settings.refuse("mig-strategy", "sharing.mps cannot be used with MIG");
  if (mps && timeSlicing) settings.warnings.push("sharing.timeSlicing is ignored, since there is sharing.mps");

  const resource = (name: string, nvidia: Nvidia): Resource => ({
    name: DOMAIN + name,
    socket: `nvidia-${name}.sock`,
    registerEmpty: false,
    placement: policy === "packed" ? "pack" : undefined,
    nvidia: { ...nvidia, ...common },
  });
  const resources = new Map([["gpu", resource("gpu", { mig })]]);
  for (const { name: written, replicas } of sharing?.resources ?? []) {
    const name = written.startsWith(DOMAIN) ? written.slice(DOMAIN.length) : written;
    if ((DOMAIN + name).length > 63) throw new InputError(`${key}: the name ${DOMAIN + name} is over 63 characters`);
    if (mps && replicas > MAX_MPS_REPLICAS) throw new InputError(`${key}: at most ${MAX_MPS_REPLICAS} replicas`);
    const earlier = resources.get(name)?.replicas ?? 0;
    if (earlier) settings.warnings.push(`${key}: ${DOMAIN + name} is listed twice, and the larger count holds`);
    if (earlier >= replicas) continue;
    const migProfile = mig === "mixed" ? /^mig-(\d+g\.\d+gb.*)$/.exec(name)?.[1] : undefined;
    if (resourceNameError(DOMAIN + name) || (name !== "gpu" && !migProfile)) {
      settings.warnings.push(
        `${key}: ${DOMAIN + name} is ignored, as it is by NVIDIA's plugin: no resource has that name`,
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

function kubeletOf(settings: VendorSettings): NativeConfig["kubelet"] {
  if (settings.raw("kubelet-socket") === "")
    settings.refuse("kubelet-socket", "serving without registering is not supported");
  const socket = settings.path("kubelet-socket");
  if (!socket) return undefined;
  if (basename(socket) !== KUBELET_SOCKET) settings.refuse("kubelet-socket", `must end in /${KUBELET_SOCKET}`);
  return dirname(socket) === DEFAULT_DEVICE_PLUGINS_DIRECTORY ? undefined : { devicePluginsDir: dirname(socket) };
}
