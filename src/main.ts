import { basename } from "node:path";
import { ensureLargeThreadPool } from "./runtime/thread-pool.ts";
import { VENDOR_NAMES } from "./vendors/names.ts";

const args = process.argv.slice(2);
const calledAs = basename(process.argv0);

if (args[0] === "nvml-worker") {
  await (await import("./sources/nvidia/worker.ts")).runWorker(args.slice(1));
  process.exit(0);
}
// The unit's ExecStartPre= during a restart, when each millisecond is one without devices: it loads nothing more.
if (args.join(" ") === "wait-kubelet --unless-held" && !process.env.DEVPLUGD_CONFIG) {
  const { isDefaultKubeletUp } = await import("./kubelet/default-socket.ts");
  if (await isDefaultKubeletUp()) process.exit(0);
}
ensureLargeThreadPool();
const { main } = await import("./cli/program.ts");
process.exit(await main(VENDOR_NAMES.some((name) => name === calledAs) ? ["as", calledAs, ...args] : args));
