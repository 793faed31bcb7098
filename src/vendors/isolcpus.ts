import { InputError } from "../runtime/errors.ts";
import { VERSION } from "../version.ts";
import { type GoFlag, parseGoBoolean, parseGoFlags } from "./go-flags.ts";
import type { Translate } from "./vendor.ts";

/** klog's flags. They are accepted without effect: the log always goes to standard error, in devplugd's format. */
const KLOG_BOOLEANS = [
  "add_dir_header",
  "alsologtostderr",
  "logtostderr",
  "one_output",
  "skip_headers",
  "skip_log_headers",
];
const KLOG_VALUES = ["log_backtrace_at", "log_dir", "log_file", "log_file_max_size", "stderrthreshold", "vmodule"];

/** StarlingX's unit passes -v=4 on every node, so debug logging starts above that. */
const DEBUG_VERBOSITY = 5;

const FLAGS: readonly GoFlag[] = [
  { names: ["debug"], boolean: true },
  { names: ["help", "h"], boolean: true },
  { names: ["v"] },
  ...KLOG_BOOLEANS.map((name): GoFlag => ({ names: [name], boolean: true })),
  ...KLOG_VALUES.map((name): GoFlag => ({ names: [name] })),
];

const USAGE = `devplugd ${VERSION} as isolcpu_plugin: offers isolated CPUs as windriver.com/isolcpus.

  -debug   log in detail
  -v N     the same, from ${DEBUG_VERBOSITY} up`;

export const translate: Translate = (args) => {
  const { values, rest } = parseGoFlags(args, FLAGS);
  const last = (name: string): string | undefined => values.get(name)?.at(-1);
  const isOn = (name: string, otherwise = false): boolean =>
    parseGoBoolean(last(name) ?? String(otherwise), `-${name}`);
  if (isOn("help")) return { print: USAGE };
  if (!/^\d+$/.test(last("v") ?? "0"))
    throw new InputError(`-v: expected a number, found ${JSON.stringify(last("v"))}`);
  if (!isOn("logtostderr", true))
    throw new InputError("-logtostderr=false is not supported: the log goes to standard error");

  const ignored = [...KLOG_BOOLEANS, ...KLOG_VALUES].filter((name) => name !== "logtostderr" && values.has(name));
  const debug = isOn("debug") || Number(last("v")) >= DEBUG_VERBOSITY;
  return {
    config: {
      // The vendor drops a CPU that is no longer isolated.
      resources: [{ name: "windriver.com/isolcpus", isolatedCpus: true, vanished: "remove" }],
      ...(debug && { log: { level: "debug" } }),
    },
    warnings: [
      ...ignored.map((name) => `-${name} has no effect: the log goes to standard error, in devplugd's format`),
      ...(rest.length > 0 ? [`these arguments are ignored, as by the vendor: ${rest.join(" ")}`] : []),
    ],
  };
};
