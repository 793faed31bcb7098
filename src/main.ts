import { basename } from "node:path";
import { ensureLargeThreadPool } from "./runtime/thread-pool.ts";
import { PROGRAM_NAMES } from "./vendors/names.ts";

const args = process.argv.slice(2);
const calledAs = basename(process.argv0);

if (args[0] === "nvml-worker") {
  await (await import("./sources/nvidia/worker.ts")).runWorker(args.slice(1));
  process.exit(0);
}
// A fence races with the next device, so the helper loads no more than it needs.
if (args.join(" ") === "repair-helper") {
  process.exit(await (await import("./cli/repair-helper.ts")).repairHelper({ config: process.env.DEVPLUGD_CONFIG }));
}
// The unit's ExecStartPre= during a restart, when each millisecond is one without devices: it loads nothing more.
if (args.join(" ") === "wait-kubelet --unless-held" && !process.env.DEVPLUGD_CONFIG) {
  const { isDefaultKubeletUp } = await import("./kubelet/default-socket.ts");
  if (await isDefaultKubeletUp()) process.exit(0);
}
const commandLine = PROGRAM_NAMES.some((name) => name === calledAs) ? ["as", calledAs, ...args] : args;
const main = async (): Promise<number> => (await import("./cli/program.ts")).main(commandLine);

if (["status", "doctor", "discover", "reload"].includes(commandLine[0] ?? "")) {
  const { IS_CHILD, runInChild, workAsChild } = await import("./runtime/in-child.ts");
  process.exit(await (IS_CHILD ? workAsChild(main) : runInChild(args)));
}
if (["run", "as"].includes(commandLine[0] ?? "")) ensureLargeThreadPool();
process.exit(await main());
