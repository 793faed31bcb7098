import { basename } from "node:path";
import { processDirectories, readProc } from "../runtime/proc.ts";

/** The value of a running kubelet's flag, if it was given one. */
export function runningKubeletFlag(flag: "root-dir" | "kubeconfig" | "hostname-override"): string | undefined {
  for (const directory of processDirectories()) {
    const [program = "", ...args] = readProc(`${directory}/cmdline`).split("\0");
    const value =
      basename(program) === "kubelet" && new RegExp(`(?:^|\0)--?${flag}[=\0]([^\0]+)`).exec(args.join("\0"))?.[1];
    if (value) return value;
  }
  return undefined;
}
