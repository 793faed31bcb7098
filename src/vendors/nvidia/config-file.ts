import * as v from "valibot";
import { parseAllDocuments } from "yaml";
import { homesOf, nearest, type Shape, shapeOf } from "../../config/shape.ts";
import { readSettingsFile } from "../../config/text-file.ts";
import { listOf, wholeNumber } from "../../config/values.ts";
import { inputErrors, readYaml } from "../../config/yaml-reader.ts";
import { messageOf } from "../../runtime/errors.ts";

const Text = v.optional(v.string());
const Switch = v.optional(v.boolean());

const Sharing = v.strictObject({
  renameByDefault: Switch,
  failRequestsGreaterThanOne: Switch,
  resources: listOf(v.strictObject({ name: v.string(), replicas: wholeNumber(2, 1_000_000) })),
});

/** Values that a flag can override are checked only once it is known which one wins. */
const VendorFileSchema = v.strictObject({
  version: v.optional(v.pipe(v.string(), v.values(["", "v1"], "must be v1"))),
  flags: v.optional(
    v.strictObject({
      migStrategy: Text,
      failOnInitError: Switch,
      nvidiaDriverRoot: Text,
      nvidiaDevRoot: Text,
      gdsEnabled: Switch,
      mofedEnabled: Switch,
      gdrcopyEnabled: Switch,
      mpsRoot: Text,
      deviceDiscoveryStrategy: Text,
      plugin: v.optional(
        v.strictObject({
          passDeviceSpecs: Switch,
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
  imex: v.optional(v.strictObject({ channelIDs: v.optional(v.array(v.string())), required: Switch })),
  sharing: v.optional(v.strictObject({ timeSlicing: v.optional(Sharing), mps: v.optional(Sharing) })),
});

export type VendorFile = v.InferOutput<typeof VendorFileSchema>;

/** Keys that the vendor knows and does not act on. */
const UNUSED: readonly [RegExp, string][] = [
  [/^flags\.(gfd|useNodeFeatureAPI)$/, "it is for GPU Feature Discovery"],
  [/^resources$|\]\.(rename|devices)$/, "the native config can name and select GPUs"],
];

export function readVendorFile(path: string, warn: (message: string) => void): VendorFile {
  const text = readSettingsFile(path);
  try {
    // As in Go: YAML 1.1, the last of a repeated key, and the first document alone.
    const [document] = parseAllDocuments(text, { version: "1.1", uniqueKeys: false, logLevel: "silent" });
    if (document?.errors[0]) throw new Error(document.errors[0].message.split(":\n")[0]);
    const known = prune(document?.toJS() ?? {}, shapeOf(VendorFileSchema), "", (message) =>
      warn(`${path}: ${message}`),
    );
    return readYaml("", JSON.stringify(known), VendorFileSchema)[0]?.value ?? {};
  } catch (error) {
    // A place in the pruned text would mislead. The key's path says where.
    throw inputErrors(
      messageOf(error)
        .split("\n")
        .map((line) => `${path}: ${line.replace(/^:\d+:\d+: /, "")}`),
    );
  }
}

/** Drops what Go's decoder would pass over, and like it matches keys whatever their case. */
function prune(value: unknown, shape: Shape, place: string, warn: (message: string) => void): unknown {
  if (shape.type === "optional") return prune(value, shape.wrapped, place, warn);
  if (shape.type === "array" && Array.isArray(value)) {
    return value.map((item, index) => prune(item, shape.item, `${place}[${index}]`, warn));
  }
  if (shape.type !== "strict_object" || typeof value !== "object" || !value || Array.isArray(value)) return value;
  const kept = Object.entries(value).flatMap(([typed, inner]) => {
    const [key, entry] =
      Object.entries(shape.entries).find(([name]) => name.toLowerCase() === typed.toLowerCase()) ?? [];
    const here = `${place}${place && "."}${key ?? typed.slice(0, 80)}`;
    if (!entry)
      warn(`${here} is ignored, as it is by NVIDIA's plugin${adviceOn(typed, here, Object.keys(shape.entries))}`);
    return entry && inner !== null ? [[key, prune(inner, entry, here, warn)]] : [];
  });
  return Object.fromEntries(kept);
}

function adviceOn(key: string, place: string, valid: readonly string[]): string {
  const unused = UNUSED.find(([pattern]) => pattern.test(place));
  if (unused) return `; ${unused[1]}`;
  const homes = homesOf(key, shapeOf(VendorFileSchema));
  if (homes.length > 0) return `; it belongs in ${homes.join(" or ")}`;
  const guess = nearest(key, valid);
  return guess ? `; did you mean "${guess}"?` : "";
}
