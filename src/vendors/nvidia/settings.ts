import type { ConfigText } from "../../config/config.ts";
import { InputError } from "../../runtime/errors.ts";
import { VERSION } from "../../version.ts";
import { type GoFlag, parseGoBoolean, parseGoFlags } from "../go-flags.ts";
import type { Environment } from "../vendor.ts";
import { type FileReader, parseVendorFile, readVendorFile, type VendorFile } from "./config-file.ts";

export interface Setting {
  readonly aliases?: readonly string[];
  /** Default: the flag's name in capitals. */
  readonly env?: readonly string[];
  readonly boolean?: boolean;
  readonly inFile?: (file: VendorFile) => string | boolean | readonly string[] | undefined;
}

/** Where the vendor's pods have the driver. */
export const DEFAULT_DRIVER_MOUNT = "/driver-root";

/** What the plugin and GPU Feature Discovery both take. */
export const COMMON_SETTINGS = {
  "config-file": {},
  // These are config-manager's. With a source directory, devplugd does its work.
  "config-file-srcdir": {},
  "default-config": {},
  "fallback-strategies": {},
  "node-label": {},
  "node-name": {},
  kubeconfig: {},
  help: { aliases: ["h"], env: [], boolean: true },
  version: { env: [], boolean: true },
  v: { env: [], boolean: true },
} satisfies Record<string, Setting>;

export type CommonName = keyof typeof COMMON_SETTINGS;

export interface Program<Name extends string> {
  readonly title: string;
  readonly settings: Readonly<Record<Name | CommonName, Setting>>;
  readonly fileReader: FileReader;
}

interface SettingValue {
  readonly values: readonly string[];
  /** Where it was given, for errors. */
  readonly origin: string;
}

/** The settings of one of NVIDIA's programs. Flags override environment variables, which override the config file. */
export class VendorSettings<Own extends string> implements CommonSettings {
  readonly warnings: string[] = [];
  private readonly known: readonly GoFlag[];
  private readonly flags: ReadonlyMap<string, readonly string[]>;
  private loaded?: { readonly name?: string; readonly file: VendorFile };

  /** `chosen` reads the config file, if that is not the one that `--config-file` names. */
  constructor(
    private readonly program: Program<Own>,
    args: readonly string[],
    private readonly env: Environment,
    private readonly chosen?: () => ConfigText | undefined,
  ) {
    this.known = Object.entries<Setting>(program.settings).map(([name, { aliases = [], boolean }]) => ({
      names: [name, ...aliases],
      boolean,
    }));
    const { values, rest } = parseGoFlags(args, this.known);
    this.flags = values;
    if (rest.length > 0) {
      const hint = /^(true|false)$/i.test(rest[0] ?? "") ? `; write a boolean as --flag=${rest[0]}` : "";
      this.warnings.push(`the arguments "${rest.join(" ")}" are ignored, as they are by NVIDIA's plugin${hint}`);
    }
  }

  get file(): VendorFile {
    if (!this.loaded) {
      const path = this.text("config-file");
      const source = this.chosen ? this.chosen() : path ? readVendorFile(path) : undefined;
      const warn = (message: string): unknown => this.warnings.push(message);
      this.loaded = { name: source?.file, file: source ? parseVendorFile(source, this.program.fileReader, warn) : {} };
    }
    return this.loaded.file;
  }

  /** In NVIDIA's programs a bare -v prints the version. With a number, it is taken as klog's verbosity. */
  get verbosity(): number {
    return Number(this.text("v") ?? 0);
  }

  /** The help or the version, if one is asked for. */
  get requestedText(): string | undefined {
    const banner = `devplugd ${VERSION}, standing in for ${this.program.title} 0.20`;
    if (!this.isOn("help"))
      return this.isOn("version") || (Number.isNaN(this.verbosity) && this.isOn("v")) ? banner : undefined;
    const lines = this.known
      .filter(({ names }) => names[0] !== "v")
      .map(({ names, boolean }) => `  ${names.map((name) => `--${name}`).join(", ")}${boolean ? "" : " VALUE"}`);
    return [banner, "", "Flags, which mean what they mean to that program and its config-manager:", ...lines].join(
      "\n",
    );
  }

  /** Unlike `text`, keeps an empty value. */
  raw(name: Own | CommonName): string | undefined {
    return this.find(name)?.values.at(-1);
  }

  text(name: Own | CommonName): string | undefined {
    return this.raw(name) || undefined;
  }

  path(name: Own | CommonName): string | undefined {
    const path = this.text(name);
    return path === undefined || path.startsWith("/") ? path : this.refuse(name, "must be an absolute path");
  }

  isOn(name: Own | CommonName, byDefault = false): boolean {
    const text = this.raw(name);
    if (text === undefined) return byDefault;
    return text !== "" && parseGoBoolean(text, this.find(name)?.origin ?? name);
  }

  list(name: Own | CommonName): string[] {
    const items = this.find(name)?.values.flatMap((value) => value.split(",")) ?? [];
    return [...new Set(items.map((item) => item.trim()).filter(Boolean))];
  }

  oneOf<Option extends string>(name: Own | CommonName, options: readonly Option[]): Option | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : this.among(name, options, text);
  }

  someOf<Option extends string>(name: Own | CommonName, options: readonly Option[]): Option[] {
    return this.list(name).map((item) => this.among(name, options, item));
  }

  refuse(name: Own | CommonName, cause: string): never {
    throw new InputError(`${this.find(name)?.origin ?? `--${name}`}: ${cause}`);
  }

  private among<Option extends string>(name: Own | CommonName, options: readonly Option[], text: string): Option {
    const found = options.find((option) => option === text);
    return (
      found ?? this.refuse(name, `expected one of ${options.join(", ")}; found ${JSON.stringify(text.slice(0, 80))}`)
    );
  }

  private find(name: Own | CommonName): SettingValue | undefined {
    const { env = [name.toUpperCase().replaceAll("-", "_")], inFile }: Setting = this.program.settings[name];
    const values = this.flags.get(name);
    if (values) return { values, origin: `--${name}` };
    const variable = env.find((candidate) => this.env[candidate] !== undefined);
    if (variable) return { values: [this.env[variable] ?? ""], origin: variable };
    const written = inFile?.(this.file);
    if (written === undefined) return undefined;
    return { values: [written].flat().map(String), origin: `${name} in ${this.loaded?.name}` };
  }
}

/** Any program's settings, as far as they are common to all. */
export interface CommonSettings {
  raw(name: CommonName): string | undefined;
  text(name: CommonName): string | undefined;
  someOf<Option extends string>(name: CommonName, options: readonly Option[]): Option[];
  refuse(name: CommonName, cause: string): never;
}
