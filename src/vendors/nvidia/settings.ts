import { InputError } from "../../runtime/errors.ts";
import { type GoFlag, parseGoBoolean, parseGoFlags } from "../go-flags.ts";
import type { Environment } from "../vendor.ts";
import { readVendorFile, type VendorFile } from "./config-file.ts";

interface Setting {
  readonly aliases?: readonly string[];
  /** Default: the flag's name in capitals. */
  readonly env?: readonly string[];
  readonly boolean?: boolean;
  readonly inFile?: (file: VendorFile) => string | boolean | readonly string[] | undefined;
}

const SETTINGS = {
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
  "config-file": {},
  "cdi-feature-flags": {},
  "cdi-disable-hooks": {},
  // These two are only in Bottlerocket's build.
  "cdi-enabled-hooks": {},
  "container-path-root": {},
  help: { aliases: ["h"], env: [], boolean: true },
  version: { env: [], boolean: true },
  v: { env: [], boolean: true },
} satisfies Record<string, Setting>;

type Name = keyof typeof SETTINGS;

export const FLAGS: readonly GoFlag[] = Object.entries<Setting>(SETTINGS).map(([name, { aliases = [], boolean }]) => ({
  names: [name, ...aliases],
  boolean,
}));

interface SettingValue {
  readonly values: readonly string[];
  /** Where it was given, for errors. */
  readonly origin: string;
}

/** The settings of NVIDIA's plugin. Flags override environment variables, which override the config file. */
export class VendorSettings {
  readonly warnings: string[] = [];
  private readonly flags: ReadonlyMap<string, readonly string[]>;
  private loaded?: VendorFile;

  constructor(
    args: readonly string[],
    private readonly env: Environment,
  ) {
    const { values, rest } = parseGoFlags(args, FLAGS);
    this.flags = values;
    if (rest.length > 0) {
      const hint = /^(true|false)$/i.test(rest[0] ?? "") ? `; write a boolean as --flag=${rest[0]}` : "";
      this.warnings.push(`the arguments "${rest.join(" ")}" are ignored, as they are by NVIDIA's plugin${hint}`);
    }
  }

  get file(): VendorFile {
    const path = this.text("config-file");
    this.loaded ??= path ? readVendorFile(path, (message) => this.warnings.push(message)) : {};
    return this.loaded;
  }

  /** Unlike `text`, keeps an empty value. */
  raw(name: Name): string | undefined {
    return this.find(name)?.values.at(-1);
  }

  text(name: Name): string | undefined {
    return this.raw(name) || undefined;
  }

  path(name: Name): string | undefined {
    const path = this.text(name);
    return path === undefined || path.startsWith("/") ? path : this.refuse(name, "must be an absolute path");
  }

  isOn(name: Name): boolean {
    const text = this.text(name);
    return text !== undefined && parseGoBoolean(text, this.find(name)?.origin ?? name);
  }

  list(name: Name): string[] {
    const items = this.find(name)?.values.flatMap((value) => value.split(",")) ?? [];
    return [...new Set(items.map((item) => item.trim()).filter(Boolean))];
  }

  oneOf<Option extends string>(name: Name, options: readonly Option[]): Option | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : this.among(name, options, text);
  }

  someOf<Option extends string>(name: Name, options: readonly Option[]): Option[] {
    return this.list(name).map((item) => this.among(name, options, item));
  }

  refuse(name: Name, cause: string): never {
    throw new InputError(`${this.find(name)?.origin ?? `--${name}`}: ${cause}`);
  }

  private among<Option extends string>(name: Name, options: readonly Option[], text: string): Option {
    const found = options.find((option) => option === text);
    return (
      found ?? this.refuse(name, `expected one of ${options.join(", ")}; found ${JSON.stringify(text.slice(0, 80))}`)
    );
  }

  private find(name: Name): SettingValue | undefined {
    const { env = [name.toUpperCase().replaceAll("-", "_")], inFile }: Setting = SETTINGS[name];
    const values = this.flags.get(name);
    if (values) return { values, origin: `--${name}` };
    const variable = env.find((candidate) => this.env[candidate] !== undefined);
    if (variable) return { values: [this.env[variable] ?? ""], origin: variable };
    const written = inFile?.(this.file);
    if (written === undefined) return undefined;
    return { values: [written].flat().map(String), origin: `${name} in ${this.text("config-file")}` };
  }
}
