import * as v from "valibot";
import { parseUdevRule } from "../model/udev-rule.ts";
import { about, unless } from "./values.ts";

export const UdevRule = v.pipe(
  v.string(),
  v.trim(),
  unless((rule) => void parseUdevRule(rule)),
);

/** Parses the text as written, not YAML's number, so `0403`, `2838` and `1e10` are all hexadecimal. */
export function hexadecimal(digits: number, example: string): v.GenericSchema<string> {
  return v.pipe(
    v.string(),
    v.trim(),
    v.regex(new RegExp(`^(0[xX])?[0-9A-Fa-f]{1,${digits}}$`), `must be up to ${digits} hexadecimal digits, ${example}`),
    v.transform((text) => text.toLowerCase().replace("0x", "").padStart(digits, "0")),
  );
}

const Text = v.pipe(v.string(), v.trim(), v.nonEmpty("is empty"));

export const UsbSelector = v.pipe(
  v.strictObject({
    vendor: about("The vendor ID, in hexadecimal.", v.optional(hexadecimal(4, "the part before the colon in lsusb"))),
    product: about("The product ID, in hexadecimal.", v.optional(hexadecimal(4, "the part after the colon in lsusb"))),
    serial: about("The serial number, exactly.", v.optional(Text)),
    port: about(
      "Where it is plugged in: 1-1.4, or 0000:00:14.0-1.4, which does not depend on bus numbers.",
      v.optional(v.pipe(Text, v.regex(/^.+-\d+(\.\d+)*$/, "must be like 1-1.4 or 0000:00:14.0-1.4"))),
    ),
    subsystem: about("Give the device files of this kind, such as tty, in place of the raw USB one.", v.optional(Text)),
    interface: about("Only the children of this USB interface.", v.optional(hexadecimal(2, "such as 00"))),
  }),
  unless((usb) => {
    if (!(usb.vendor || usb.product || usb.serial || usb.port)) return "needs a vendor, product, serial or port";
    return usb.interface && !usb.subsystem ? "needs a subsystem to go with interface" : undefined;
  }),
);

export type UsbSelector = v.InferOutput<typeof UsbSelector>;
