import { realpathSync } from "node:fs";
import * as v from "valibot";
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
const VendorFileSchema = v.strictObject({
  version: v.optional(v.pipe(v.string(), v.values(["", "v1"], "must be v1"))),
  flags: v.optional(
    v.strictObject({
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
    }),
  ),
  imex: v.optional(v.strictObject({ channelIDs: v.optional(v.array(v.string())), required: Bool })),
  sharing: v.optional(v.strictObject({ timeSlicing: v.optional(Sharing), mps: v.optional(Sharing) })),
});

export type VendorFile = v.InferOutput<typeof VendorFileSchema>;

/** Keys that are common in real files although NVIDIA's plugin ignores them, each with a hint. */
const UNUSED: readonly [RegExp, string][] = [
  [/^flags\.(gfd|useNodeFeatureAPI)$/, "it is for GPU Feature Discovery"],
  [/^resources$|\]\.(rename|devices)$/, "the native config can name and select GPUs"],
  [/^(data|config)$/, "save the settings alone, without the ConfigMap or Helm values around them"],
];

export function readVendorFile(path: string, warn: (message: string) => void): VendorFile {
  const likeGo = ({ where, name, advice }: IgnoredKey): void => {
    const reason = UNUSED.find(([pattern]) => pattern.test(name))?.[1] ?? advice;
    warn(`${where}: ${name} is ignored, as it is by NVIDIA's plugin${reason ? `; ${reason}` : ""}`);
  };
  // NVIDIA's config-manager links the file to /dev/null to ask for the defaults.
  const text = unlessMissing(() => realpathSync(path)) === "/dev/null" ? "" : readSettingsFile(path);
  const file = readYaml(path, text, VendorFileSchema, { likeGo })[0]?.value ?? {};
  if (text.trim() === "") warn(`${path} holds no settings, so the defaults are used`);
  return file;
}
