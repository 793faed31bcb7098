import type { VendorName } from "./names.ts";
import type { Environment, SettingsFollower, Translate } from "./vendor.ts";

interface Vendor {
  readonly translate: Translate;
  readonly followConfig?: (args: readonly string[], env: Environment) => SettingsFollower | undefined;
}

export const VENDORS: Record<VendorName, () => Promise<Vendor>> = {
  "generic-device-plugin": () => import("./generic/translate.ts"),
  isolcpu_plugin: () => import("./isolcpus.ts"),
  "nvidia-device-plugin": () => import("./nvidia/translate.ts"),
  "smarter-device-manager": () => import("./smarter.ts"),
};
