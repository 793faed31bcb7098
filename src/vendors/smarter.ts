import { readdirSync } from "node:fs";
import { join } from "node:path";
import { RE2JS } from "re2js";
import * as v from "valibot";
import type { LikeGo } from "../config/document-reader.ts";
import { readSettingsFile } from "../config/text-file.ts";
import { unless, wholeNumber } from "../config/values.ts";
import { readYaml } from "../config/yaml-reader.ts";
import { resourceNameError } from "../model/names.ts";
import { stat } from "../runtime/files.ts";
import { VERSION } from "../version.ts";
import { type GoFlag, parseGoFlags } from "./go-flags.ts";
import type { NativeConfig, Translate } from "./vendor.ts";

const DEFAULT_FILE = "config/conf.yaml";

/** After `config` and `help` come glog's flags, which have no effect. */
const FLAGS: readonly GoFlag[] = [
  { names: ["config"] },
  { names: ["help", "h"], boolean: true },
  ...["logtostderr", "alsologtostderr"].map((name): GoFlag => ({ names: [name], boolean: true })),
  ...["v", "vmodule", "stderrthreshold", "log_dir", "log_backtrace_at"].map((name): GoFlag => ({ names: [name] })),
];

const USAGE = `devplugd ${VERSION} as smarter-device-manager: offers paths below /dev as smarter-devices/NAME.

  -config FILE   a list of devicematch and nummaxdevices (default: ${DEFAULT_FILE})`;

const Pattern = v.pipe(
  v.string(),
  v.maxLength(1000),
  unless((pattern) => void RE2JS.compile(pattern)),
);
const File = v.array(v.strictObject({ devicematch: Pattern, nummaxdevices: v.optional(wholeNumber(0, 100_000), 0) }));

/** Like the vendor, it looks at /dev once: each path that matches then is a resource. */
export const translate: Translate = (args, _env, _verb, dev = "/dev") => {
  const { values, rest } = parseGoFlags(args, FLAGS);
  if (values.has("help")) return { print: USAGE };
  const file = values.get("config")?.at(-1) ?? DEFAULT_FILE;
  const warnings = rest.length > 0 ? [`these arguments are ignored, as by the vendor: ${rest.join(" ")}`] : [];
  const likeGo: LikeGo = {
    onIgnored: ({ where, name }) => warnings.push(`${where}: ${name} is ignored, as by the vendor`),
    warn: (message) => warnings.push(message),
  };
  const entries = readYaml(file, readSettingsFile(file), File, { likeGo }).flatMap(({ value }) => value);

  const paths = pathsBelow(dev);
  const resources = new Map<string, NonNullable<NativeConfig["resources"]>[number]>();
  for (const { devicematch, nummaxdevices: replicas } of entries) {
    if (devicematch === "nvidia-gpu") warnings.push("nvidia-gpu, for Tegra's GPUs, is not supported");
    else if (replicas === 0) warnings.push(`${devicematch} is left out, since its nummaxdevices is 0`);
    else {
      const pattern = RE2JS.compile(devicematch);
      for (const path of paths.filter((one) => pattern.matcher(one).find())) {
        const [hostPath, stem] = [join(dev, path), path.replaceAll("/", "_")];
        const name = `smarter-devices/${stem}`;
        const error = resourceNameError(name);
        const stats = stat(hostPath);
        if (error) warnings.push(`${hostPath} is left out, since ${name} ${error}`);
        else if (stats?.isDirectory() || stats?.isCharacterDevice() || stats?.isBlockDevice()) {
          const atDev = dev !== "/dev" && !stats.isDirectory() && { containerPath: join("/dev", path) };
          resources.set(name, {
            name,
            paths: [hostPath],
            ...atDev,
            ids: "path",
            replicas,
            replicaIds: "index",
            socket: `smarter-${stem}.sock`,
          });
        }
      }
    }
  }
  return { config: { resources: [...resources.values()] }, warnings };
};

/** Relative to `root`. Links to directories, such as /dev/fd, are not entered, and neither are other file systems. */
function pathsBelow(root: string, directory = ""): string[] {
  return readdirSync(join(root, directory), { withFileTypes: true })
    .sort((one, other) => (one.name < other.name ? -1 : 1))
    .flatMap((entry) => {
      const path = join(directory, entry.name);
      const isEntered = entry.isDirectory() && stat(join(root, path))?.dev === stat(root)?.dev;
      return [path, ...(isEntered ? pathsBelow(root, path) : [])];
    });
}
