import { loadSettings } from "../config/load.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { isServed } from "../runtime/unix-socket.ts";
import { type ExitStatus, print } from "./output.ts";

const POLL_MS = 10;

interface WaitOptions {
  readonly config?: string;
  readonly timeout: number;
  /** Skips the wait if a pod holds a device, through either API. */
  readonly unlessHeld?: boolean;
}

export async function waitKubelet(options: WaitOptions): Promise<ExitStatus> {
  const settings = await loadSettings(options.config);
  const kubelet = new KubeletDirectories(settings.kubelet);
  const { socket } = kubelet;
  // Checked before the allocations are read: during an agent restart, any delay here is time without devices.
  if (await isServed(socket)) return 0;
  if (options.unlessHeld) {
    const { mayPodsHoldDevices } = await import("../allocations/any-held.ts");
    if (await mayPodsHoldDevices(kubelet, settings.directories)) return 0;
  }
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
