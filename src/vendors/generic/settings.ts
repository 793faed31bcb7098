import { extname, join } from "node:path";
import * as v from "valibot";
import type { IgnoredKey } from "../../config/document-reader.ts";
import type { KeyPath } from "../../config/errors.ts";
import { MAX_COUNT } from "../../config/generic-schema.ts";
import { readSettingsFile, stripPasteArtifacts } from "../../config/text-file.ts";
import { wholeNumber } from "../../config/values.ts";
import { type Located, type ReadOptions, readYaml } from "../../config/yaml-reader.ts";
import { InputError, messageOf } from "../../runtime/errors.ts";
import { stat } from "../../runtime/files.ts";
import { type GoFlag, parseGoBoolean, parseGoFlags } from "../go-flags.ts";
import type { Environment } from "../vendor.ts";

const FILE_DIRECTORIES = ["/etc/generic-device-plugin", "."];
const READABLE = ["json", "toml", "yaml", "yml"];
const UNREADABLE = ["properties", "props", "prop", "hcl", "tfvars", "dotenv", "env", "ini"];

const TEXT_SETTINGS = ["domain", "plugin-directory", "listen", "log-level"] as const;
type TextSetting = (typeof TEXT_SETTINGS)[number];

const FLAGS: readonly GoFlag[] = [
  ...["config", "device", ...TEXT_SETTINGS].map((name): GoFlag => ({ names: [name] })),
  { names: ["version"], boolean: true },
  { names: ["help", "h"], boolean: true },
];

const Text = v.optional(v.string());
const Bool = v.optional(v.boolean());
const Count = v.optional(wholeNumber(0, MAX_COUNT));

const Path = v.strictObject({
  path: Text,
  mountPath: Text,
  type: Text,
  permissions: Text,
  readOnly: Bool,
  limit: Count,
  optional: Bool,
});
const Usb = v.strictObject({ vendor: Text, product: Text, serial: Text });
const Group = v.strictObject({ count: Count, paths: v.optional(v.array(Path), []), usb: v.optional(v.array(Usb), []) });
const Spec = v.strictObject({ name: v.string(), groups: v.optional(v.array(Group), []) });

const File = v.strictObject({
  devices: v.optional(v.array(Spec)),
  device: v.optional(v.array(Spec)),
  domain: Text,
  "plugin-directory": Text,
  listen: Text,
  "log-level": Text,
});

export interface DeviceSpec extends Located<v.InferOutput<typeof Spec>> {
  readonly inFile: boolean;
}

export interface Settings {
  readonly asked?: "help" | "version";
  readonly specs: readonly DeviceSpec[];
  text(name: TextSetting): string | undefined;
}

/** Flags override environment variables, which override the file. */
export function readSettings(args: readonly string[], env: Environment, warn: (message: string) => void): Settings {
  const flags = readFlags(args, warn);
  const flag = (name: string): string | undefined => flags.get(name)?.at(-1);
  const asked = (["help", "version"] as const).find((name) => parseGoBoolean(flag(name) ?? "false", `--${name}`));
  if (asked) return { asked, specs: [], text: flag };
  if (env.DEVICE) throw new InputError("the variable DEVICE is not supported, here or by the vendor; use --device");

  const onIgnored = ({ where, name, advice }: IgnoredKey): void =>
    warn(`${where}: ${name} is ignored, since it is no setting of generic-device-plugin${advice ? `; ${advice}` : ""}`);
  const likeGo = { onIgnored, warn };
  const path = flag("config") || findFile();
  const [file] = path ? readFile(path, likeGo) : [];
  const fromFlags = (flags.get("device") ?? []).map((text, index): DeviceSpec => {
    const [spec] = readYaml(`--device ${index + 1}`, text, Spec, { likeGo });
    if (!spec) throw new InputError(`--device ${index + 1} is empty`);
    return { ...spec, inFile: false };
  });
  const fromFile = file ? specsIn(file) : [];
  if (fromFlags.length > 0 && fromFile.length > 0) warn(`the devices in ${path} are ignored, since there is --device`);

  // The variable VERSION often holds a release number, which the vendor reads as false.
  const versionAsked = /^(1|t|true)$/i.test(flag("version") ?? env.VERSION ?? "");
  return {
    asked: versionAsked ? "version" : undefined,
    specs: fromFlags.length > 0 ? fromFlags : fromFile,
    text: (name) => flag(name) ?? (env[name.toUpperCase().replace("-", "_")] || file?.value[name]),
  };
}

/** Keeps parsing after a positional argument, as generic-device-plugin does. */
function readFlags(args: readonly string[], warn: (message: string) => void): Map<string, string[]> {
  const flags = new Map<string, string[]>();
  for (let remaining = args; remaining.length > 0; ) {
    const { values, rest } = parseGoFlags(remaining, FLAGS);
    for (const [name, given] of values) flags.set(name, [...(flags.get(name) ?? []), ...given]);
    if (rest.length > 0) warn(`the argument ${JSON.stringify(rest[0])} is ignored, as it is by generic-device-plugin`);
    remaining = rest.slice(1);
  }
  return flags;
}

function findFile(): string | undefined {
  const names = [...[...READABLE, ...UNREADABLE].map((extension) => `config.${extension}`), "config"];
  return FILE_DIRECTORIES.flatMap((directory) => names.map((name) => join(directory, name))).find((path) =>
    stat(path)?.isFile(),
  );
}

function readFile(path: string, likeGo: ReadOptions["likeGo"]): Located<v.InferOutput<typeof File>>[] {
  const [format, text] = [extname(path).slice(1).toLowerCase(), readSettingsFile(path)];
  if (UNREADABLE.includes(format))
    throw new InputError(`${path}: ${format} files are not supported; use YAML, JSON or TOML`);
  const converted = format === "toml";
  return readYaml(path, converted ? tomlAsJson(path, text) : text, File, { likeGo, converted });
}

function tomlAsJson(path: string, text: string): string {
  try {
    return JSON.stringify(Bun.TOML.parse(stripPasteArtifacts(text, "toml")));
  } catch (error) {
    throw new InputError(`${path}: ${messageOf(error)}`);
  }
}

function specsIn({ value, where, isPlain }: Located<v.InferOutput<typeof File>>): DeviceSpec[] {
  const key = value.devices ? "devices" : "device";
  return (value[key] ?? []).map((spec, index) => {
    const within = (path: KeyPath): KeyPath => [key, index, ...path];
    return {
      value: spec,
      where: (path) => where(within(path)),
      isPlain: (path) => isPlain(within(path)),
      inFile: true,
    };
  });
}
