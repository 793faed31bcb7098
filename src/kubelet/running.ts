import { listDirectory, readText } from "../runtime/async-files.ts";
import { inBatches } from "../runtime/in-batches.ts";

/** The value of a running kubelet's flag, if it was given one. */
export async function runningKubeletFlag(
  flag: "root-dir" | "kubeconfig" | "hostname-override",
): Promise<string | undefined> {
  const pids = (await listDirectory("/proc")).filter((name) => /^\d+$/.test(name));
  const commandLines = await inBatches(pids, (pid) => kubeletCommandLine(`/proc/${pid}`).catch(() => undefined));
  const pattern = new RegExp(`\0--?${flag}[=\0]([^\0]+)`);
  return commandLines.map((line = "") => pattern.exec(line)?.[1]).find(Boolean);
}

/** Any process may call itself kubelet, and a kubeconfig can name a program to run. So no other user's counts, and no container's. */
async function kubeletCommandLine(directory: string): Promise<string | undefined> {
  const status = (await readText(`${directory}/status`)) ?? "";
  if (!status.startsWith("Name:\tkubelet\n")) return undefined;
  const isTrusted = [0, process.getuid?.()].includes(Number(/^Uid:\t(\d+)/m.exec(status)?.[1]));
  const isContained =
    /^NSpid:\t\d+\t/m.test(status) || /[0-9a-f]{64}/.test((await readText(`${directory}/cgroup`)) ?? "");
  return isTrusted && !isContained ? readText(`${directory}/cmdline`) : undefined;
}
