import { loadConfig } from "../config/load.ts";
import { KubeletDirectories, type KubeletSettings } from "../kubelet/directories.ts";
import { isServed } from "../runtime/unix-socket.ts";
import { print } from "./output.ts";
import type { ExitStatus } from "./program.ts";

const POLL_MS = 10;

export async function waitKubelet(options: { config?: string; timeout: number }): Promise<ExitStatus> {
  const { socket } = new KubeletDirectories(kubeletSettings(options.config));
  const deadline = performance.now() + options.timeout * 1000;
  while (!(await isServed(socket))) {
    if (performance.now() >= deadline) {
      print(`kubelet has not answered on ${socket} in ${options.timeout} s; the agent will go on waiting for it`);
      break;
    }
    await Bun.sleep(POLL_MS);
  }
  return 0;
}

function kubeletSettings(configPath: string | undefined): KubeletSettings {
  try {
    return loadConfig(configPath).kubelet;
  } catch {
    return {}; // Reporting a bad config is left to `run`, which follows.
  }
}
