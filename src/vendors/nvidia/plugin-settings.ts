import { COMMON_SETTINGS, type Program, type Setting, type VendorSettings } from "./settings.ts";

const SETTINGS = {
  ...COMMON_SETTINGS,
  "mig-strategy": { inFile: ({ flags }) => flags?.migStrategy },
  "fail-on-init-error": { boolean: true, inFile: ({ flags }) => flags?.failOnInitError },
  "driver-root": {
    aliases: ["nvidia-driver-root"],
    env: ["NVIDIA_DRIVER_ROOT"],
    inFile: ({ flags }) => flags?.nvidiaDriverRoot,
  },
  "dev-root": { aliases: ["nvidia-dev-root"], env: ["NVIDIA_DEV_ROOT"], inFile: ({ flags }) => flags?.nvidiaDevRoot },
  "gds-enabled": { boolean: true, inFile: ({ flags }) => flags?.gdsEnabled },
  "mofed-enabled": { boolean: true, inFile: ({ flags }) => flags?.mofedEnabled },
  "gdrcopy-enabled": { boolean: true, inFile: ({ flags }) => flags?.gdrcopyEnabled },
  "mps-root": { inFile: ({ flags }) => flags?.mpsRoot },
  "device-discovery-strategy": { inFile: ({ flags }) => flags?.deviceDiscoveryStrategy },
  "pass-device-specs": { boolean: true, inFile: ({ flags }) => flags?.plugin?.passDeviceSpecs },
  "device-list-strategy": { inFile: ({ flags }) => flags?.plugin?.deviceListStrategy },
  "device-id-strategy": { inFile: ({ flags }) => flags?.plugin?.deviceIDStrategy },
  "cdi-annotation-prefix": { inFile: ({ flags }) => flags?.plugin?.cdiAnnotationPrefix },
  "nvidia-cdi-hook-path": {
    aliases: ["nvidia-ctk-path"],
    env: ["NVIDIA_CDI_HOOK_PATH", "NVIDIA_CTK_PATH"],
    inFile: ({ flags }) => flags?.plugin?.nvidiaCTKPath,
  },
  "driver-root-ctr-path": {
    aliases: ["container-driver-root"],
    env: ["DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"],
    inFile: ({ flags }) => flags?.plugin?.containerDriverRoot,
  },
  "shared-devices-allocation-policy": { inFile: ({ flags }) => flags?.plugin?.sharedDevicesAllocationPolicy },
  "imex-channel-ids": { inFile: ({ imex }) => imex?.channelIDs },
  "imex-required": { boolean: true, inFile: ({ imex }) => imex?.required },
  "kubelet-socket": {},
  "cdi-feature-flags": {},
  "cdi-disable-hooks": {},
  // These two are only in Bottlerocket's build.
  "cdi-enabled-hooks": {},
  "container-path-root": {},
  // Only for `import`.
  "device-offers": { env: [], boolean: true },
} satisfies Record<string, Setting>;

export const PLUGIN: Program<keyof typeof SETTINGS> = {
  title: "NVIDIA's device plugin",
  settings: SETTINGS,
  fileReader: "plugin",
};

export type PluginSettings = VendorSettings<keyof typeof SETTINGS>;
