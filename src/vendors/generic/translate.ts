import { resolve } from "node:path";
import { inputErrors } from "../../config/errors.ts";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY } from "../../kubelet/default-socket.ts";
import { parseListenAddress } from "../../model/listen-address.ts";
import { resourceNameError } from "../../model/names.ts";
import { InputError, messageOf } from "../../runtime/errors.ts";
import type { LogLevel } from "../../runtime/log.ts";
import { VERSION } from "../../version.ts";
import { type NativeConfig, omitEmpty, type Translate } from "../vendor.ts";
import { Groups } from "./groups.ts";
import { readSettings, type Settings } from "./settings.ts";

const BANNER = `devplugd ${VERSION}, standing in for generic-device-plugin`;
const USAGE = `${BANNER}

  --config FILE            default: config.* in /etc/generic-device-plugin, then in the working directory
  --device SPEC            a device as YAML or JSON; may be repeated, and replaces those in the file
  --domain DOMAIN          default: devic.es
  --plugin-directory DIR   default: ${DEFAULT_DEVICE_PLUGINS_DIRECTORY}
  --listen HOST:PORT       for /health and /metrics; default: :8080
  --log-level LEVEL        all, debug, info, warn, error or none
  --version`;

const AGENT_DEFAULTS = { listen: ":8080", level: "info", format: "json" } as const;

const LEVELS = new Map<string, LogLevel>([
  ["all", "debug"],
  ["debug", "debug"],
  ["info", "info"],
  ["warn", "warn"],
  ["error", "error"],
  ["none", "error"],
]);

export const translate: Translate = (args, env, verb = "as") => {
  const warnings: string[] = [];
  const warn = (message: string): void => void warnings.push(message);
  const settings = readSettings(args, env, warn);
  if (settings.asked) return { print: settings.asked === "help" ? USAGE : BANNER };
  // The warnings go into the error, since an ignored key, such as a misspelt `devices`, is the likeliest cause.
  if (settings.specs.length === 0) {
    throw inputErrors(["no device is configured; give --device, or devices in a config file", ...warnings]);
  }

  const defaults = verb === "as" ? AGENT_DEFAULTS : undefined;
  const [level, listen] = [settings.text("log-level") ?? defaults?.level, settings.text("listen") ?? defaults?.listen];
  if (listen === undefined)
    warn(`the vendor's default port is not imported; to keep it, give --listen ${AGENT_DEFAULTS.listen}`);
  if (level !== undefined && !LEVELS.has(level)) {
    throw new InputError(`log-level: expected one of ${[...LEVELS.keys()].join(", ")}; found ${JSON.stringify(level)}`);
  }
  const directory = resolve(settings.text("plugin-directory") ?? DEFAULT_DEVICE_PLUGINS_DIRECTORY);
  const config = omitEmpty({
    resources: resourcesOf(settings, warn),
    kubelet: { devicePluginsDir: directory === DEFAULT_DEVICE_PLUGINS_DIRECTORY ? undefined : directory },
    listen: listen === undefined ? undefined : addressOf(listen, warn),
    log: { level: LEVELS.get(level ?? ""), format: defaults?.format },
  });
  return { config, warnings };
};

function resourcesOf({ specs, text }: Settings, warn: (message: string) => void): NativeConfig["resources"] {
  const domain = text("domain") ?? "devic.es";
  const domainError = resourceNameError(`${domain}/any`);
  if (domainError) throw new InputError(`domain ${JSON.stringify(domain)}: a resource's name ${domainError}`);
  const definedAt = new Map<string, string>();
  return specs.map((spec) => {
    const [name, here] = [spec.value.name.trim(), spec.where(["name"])];
    if (!/^[a-z0-9][-a-z0-9]{0,61}[a-z0-9]$/.test(name)) {
      throw new InputError(`${here}: a name is 2 to 63 lower-case letters, digits or inner dashes`);
    }
    if (definedAt.has(name)) throw new InputError(`${here}: ${name} is already defined at ${definedAt.get(name)}`);
    definedAt.set(name, here);
    return { name: `${domain}/${name}`, generic: new Groups(spec, warn).translate(), placement: "none" };
  });
}

function addressOf(address: string, warn: (message: string) => void): string | undefined {
  if (/^$|:0?$/.test(address)) {
    warn("listen names no port, so /health and /metrics are off; the vendor would pick a port at random");
    return undefined;
  }
  try {
    parseListenAddress(address);
    return address;
  } catch (error) {
    throw new InputError(`listen: ${JSON.stringify(address)} ${messageOf(error)}`);
  }
}
