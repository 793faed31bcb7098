/** The executables that devplugd can stand in for. */
export const VENDOR_NAMES = [
  "generic-device-plugin",
  "isolcpu_plugin",
  "nvidia-device-plugin",
  "smarter-device-manager",
] as const;
export type VendorName = (typeof VENDOR_NAMES)[number];
