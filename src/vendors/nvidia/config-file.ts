import { realpathSync } from "node:fs";
import * as v from "valibot";
import type { ConfigText } from "../../config/config.ts";
import type { IgnoredKey } from "../../config/document-reader.ts";
import { readSettingsFile } from "../../config/text-file.ts";
import { listOf, wholeNumber } from "../../config/values.ts";
import { readYaml } from "../../config/yaml-reader.ts";
import { unlessMissing } from "../../runtime/files.ts";

const Text = v.optional(v.string());
const Bool = v.optional(v.boolean());

const Sharing = v.strictObject({
  renameByDefault: Bool,
  failRequestsGreaterThanOne: Bool,
  resources: listOf(v.strictObject({ name: v.string(), replicas: wholeNumber(2, 1_000_000) })),
});

/** Values that a flag can override are checked only once it is known which one wins. */
const Flags = v.strictObject({
  migStrategy: Text,
  failOnInitError: Bool,
  nvidiaDriverRoot: Text,
  nvidiaDevRoot: Text,
  gdsEnabled: Bool,
  mofedEnabled: Bool,
  gdrcopyEnabled: Bool,
  mpsRoot: Text,
  deviceDiscoveryStrategy: Text,
  plugin: v.optional(
    v.strictObject({
      passDeviceSpecs: Bool,
      deviceListStrategy: v.optional(v.array(v.string())),
      deviceIDStrategy: Text,
      cdiAnnotationPrefix: Text,
      nvidiaCTKPath: Text,
      containerDriverRoot: Text,
      sharedDevicesAllocationPolicy: Text,
    }),
  ),
});

const PluginFile = v.strictObject({
  version: v.optional(v.pipe(v.string(), v.values(["", "v1"], "must be v1"))),
  flags: v.optional(Flags),
  imex: v.optional(v.strictObject({ channelIDs: v.optional(v.array(v.string())), required: Bool })),
  sharing: v.optional(v.strictObject({ timeSlicing: v.optional(Sharing), mps: v.optional(Sharing) })),
});

const Gfd = v.strictObject({
  oneshot: Bool,
  noTimestamp: Bool,
  sleepInterval: Text,
  outputFile: Text,
  machineTypeFile: Text,
});

/** GPU Feature Discovery reads the plugin's file, and has two more keys in it. */
const GfdFile = v.strictObject({
  ...PluginFile.entries,
  flags: v.optional(v.strictObject({ ...Flags.entries, gfd: v.optional(Gfd), useNodeFeatureAPI: Bool })),
});

const FILE_SCHEMAS = { plugin: PluginFile, gfd: GfdFile };
export type FileReader = keyof typeof FILE_SCHEMAS;
export type VendorFile = v.InferOutput<typeof GfdFile>;

/** Keys that are common in real files although NVIDIA's plugin ignores them, each with a hint. */
const UNUSED: readonly [RegExp, string][] = [
  [/^flags\.(gfd|useNodeFeatureAPI)$/, "it is for GPU Feature Discovery"],
  [/^resources$|\]\.(rename|devices)$/, "the native config can name and select GPUs"],
  [
    /^(data|config)$/,
    "save the settings alone, without the ConfigMap or Helm values around them, or use devplugd import",
  ],
];

export function readVendorFile(path: string): ConfigText {
  // NVIDIA's config-manager links the file to /dev/null to ask for the defaults.
  return { file: path, text: unlessMissing(() => realpathSync(path)) === "/dev/null" ? "" : readSettingsFile(path) };
}

export function parseVendorFile(
  { file, text }: ConfigText,
  reader: FileReader,
  warn: (message: string) => void,
): VendorFile {
  const onIgnored = ({ where, name, advice }: IgnoredKey): void => {
    const reason = UNUSED.find(([pattern]) => pattern.test(name))?.[1] ?? advice;
    warn(`${where}: ${name} is ignored, as it is by NVIDIA's plugin${reason ? `; ${reason}` : ""}`);
  };
  if (text.trim() === "") warn(`${file} has no settings, so the defaults are used`);
  return readYaml(file, text, FILE_SCHEMAS[reader], { likeGo: { onIgnored, warn } })[0]?.value ?? {};
}
