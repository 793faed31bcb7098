import type * as v from "valibot";
import type { KeyPath } from "../../config/errors.ts";
import type { GenericGroup } from "../../config/generic-schema.ts";
import { isGoGlob } from "../../model/go-glob.ts";
import { InputError } from "../../runtime/errors.ts";
import type { DeviceSpec } from "./settings.ts";

type Group = v.InferInput<typeof GenericGroup>;
type WrittenPath = DeviceSpec["value"]["groups"][number]["paths"][number];

/** Translates one device spec's groups to the native config, leaving out default values. */
export class Groups {
  constructor(
    private readonly spec: DeviceSpec,
    private readonly onWarning: (message: string) => void,
  ) {}

  translate(): Group[] {
    const { groups } = this.spec.value;
    const translated = groups.map(({ count, paths, usb }, index): Group => {
      const here = ["groups", index];
      if (paths.length > 0 && usb.length > 0) this.refuse(here, "a group has paths or usb, never both");
      if (paths.length + usb.length === 0) this.warn(here, "this group has no paths or usb, so it offers nothing");
      return {
        count: count || undefined,
        paths: paths.map((path, at) => this.path(path, [...here, "paths", at])),
        usb: usb.map(({ vendor, product, serial }, at) => ({
          vendor: this.usbId(vendor, [...here, "usb", at, "vendor"]),
          product: this.usbId(product, [...here, "usb", at, "product"]),
          serial: serial || undefined,
        })),
      };
    });
    if (groups.length === 0) this.warn([], "this device has no groups, so its count is 0");
    const scannable = translated.every(({ paths = [] }) => paths.every(({ path }) => isScannable(path)));
    return scannable ? translated : [];
  }

  private path(written: WrittenPath, here: KeyPath): NonNullable<Group["paths"]>[number] {
    const [path, mountPath] = [written.path?.trim() ?? "", written.mountPath?.trim()];
    const type = written.type || "Device";
    const passed = type === "Device" || type === "Mount";
    if (!isScannable(path)) {
      this.warn(here, `${JSON.stringify(path)} is no absolute path or glob, so the whole device has a count of 0`);
    }
    if (!passed)
      this.warn(here, `the type ${JSON.stringify(type)} passes nothing; write Device or Mount, in that case`);
    if (mountPath && !mountPath.endsWith("/") && /[*?[]/.test(path)) {
      this.warn(here, `every match of ${path} lands on the one path ${mountPath}; end it with / to keep their names`);
    }
    if (type === "Device" && written.readOnly) this.warn(here, "readOnly is ignored for a Device; use permissions: r");
    if (type === "Mount" && written.permissions) this.warn(here, "permissions is ignored for a Mount; use readOnly");
    if (type === "Device" && /[^rwm]/.test(written.permissions ?? "")) {
      this.warn(here, "permissions has letters other than r, w and m, which the container runtime will refuse");
    }
    return {
      path,
      mountPath: mountPath || undefined,
      type: type === "Device" ? undefined : type === "Mount" ? type : "None",
      permissions: written.permissions || undefined,
      readOnly: written.readOnly || undefined,
      limit: written.limit || undefined,
      optional: written.optional || undefined,
    };
  }

  private usbId(written: string | undefined, here: KeyPath): string {
    const text = written?.trim();
    if (!text) {
      this.warn(here, `with no ${here.at(-1)} only the ID 0000 matches`);
      return "0000";
    }
    // In a file, generic-device-plugin reads an unquoted number as decimal, which is seldom what was meant.
    if (this.spec.inFile && this.spec.isPlain(here) && /^[1-9]\d+$/.test(text) && Number(text) <= 0xffff) {
      const decimal = Number(text).toString(16).padStart(4, "0");
      if (text.length > 4) return decimal;
      this.warn(
        here,
        `${text} is read as hexadecimal; the vendor read it as "${decimal}". Quote the one that is meant`,
      );
    }
    if (!/^(0x)?[\da-f]{1,4}$/i.test(text)) this.refuse(here, `${JSON.stringify(text)} is not 4 hexadecimal digits`);
    return text.toLowerCase().replace("0x", "").padStart(4, "0");
  }

  private warn(here: KeyPath, message: string): void {
    this.onWarning(`${this.spec.where(here)}: ${message}`);
  }

  private refuse(here: KeyPath, message: string): never {
    throw new InputError(`${this.spec.where(here)}: ${message}`);
  }
}

function isScannable(path: string): boolean {
  return path.startsWith("/") && isGoGlob(path);
}
