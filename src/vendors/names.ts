import { InputError } from "../runtime/errors.ts";

/** The executables that devplugd can stand in for. */
export const VENDOR_NAMES = ["generic-device-plugin", "isolcpu_plugin", "nvidia-device-plugin"] as const;
export type VendorName = (typeof VENDOR_NAMES)[number];

export function vendorNamed(name: string): VendorName {
  const vendor = VENDOR_NAMES.find((candidate) => candidate === name);
  if (!vendor) throw new InputError(`unknown vendor ${JSON.stringify(name)}; there are ${VENDOR_NAMES.join(", ")}`);
  return vendor;
}
