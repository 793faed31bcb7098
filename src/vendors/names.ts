/** The plugins that devplugd can stand in for. */
export const VENDOR_NAMES = [
  "generic-device-plugin",
  "isolcpu_plugin",
  "nvidia-device-plugin",
  "smarter-device-manager",
] as const;
export type VendorName = (typeof VENDOR_NAMES)[number];

/** The names for `as` and for links. GPU Feature Discovery is no plugin, so it has no unit to take over and no import. */
export const PROGRAM_NAMES = [...VENDOR_NAMES, "gpu-feature-discovery"] as const;
export type ProgramName = (typeof PROGRAM_NAMES)[number];
