import { mayPodsHoldDevices } from "../allocations/any-held.ts";
import { loadSettings } from "../config/load.ts";
import { UNIT } from "../install/layout.ts";
import { configPathOf, isStopped } from "../install/systemctl.ts";
import { KubeletDirectories } from "../kubelet/directories.ts";
import { some } from "../runtime/text.ts";
import { isServed } from "../runtime/unix-socket.ts";
import { askAgents } from "../status/control.ts";
import { type ExitStatus, print } from "./output.ts";

const POLL_MS = 25;
/** Also the time in which the agent's start may follow kubelet's, as with `systemctl start kubelet devplugd`. */
const UNIT_CHECK_MS = 250;
const NO_AGENT = "an agent that answers";

interface WaitOptions {
  readonly config?: string;
  readonly timeout: number;
  readonly unlessStopped?: boolean;
}

/** The command of devplugd-boot.service, which kubelet's unit is ordered after. */
export async function waitDevices(options: WaitOptions): Promise<ExitStatus> {
  const deadline = performance.now() + options.timeout * 1000;
  // As a unit, it uses the agent's config, which a drop-in may have moved.
  const config = options.config ?? (process.env.INVOCATION_ID ? await configPathOf(UNIT).catch(() => {}) : undefined);
  const settings = await loadSettings(config ?? undefined);
  const kubelet = new KubeletDirectories(settings.kubelet);
  if ((await isServed(kubelet.socket)) || !(await mayPodsHoldDevices(kubelet, settings.directories))) return 0;

  let nextUnitCheck = performance.now() + UNIT_CHECK_MS;
  let reported: string | undefined;
  while (!(await isServed(kubelet.socket))) {
    const answers = await askAgents(settings.directories.runtime, "missing").catch(() => []);
    const missing = answers.length > 0 ? some(answers.flat()) : NO_AGENT;
    if (answers.length > 0 && answers.flat().length === 0) {
      print("The devices that pods were using are all there.");
      break;
    }
    if (answers.length === 0 && options.unlessStopped && performance.now() >= nextUnitCheck) {
      if (await isStopped(UNIT)) return void print(`Not waiting, since ${UNIT} is stopped.`);
      nextUnitCheck = performance.now() + UNIT_CHECK_MS;
    }
    if (performance.now() >= deadline) {
      print(`Kubelet may start after ${options.timeout} s, and will reject the pods that need: ${missing}`);
      break;
    }
    if (missing !== reported) print(`Waiting for ${missing}`);
    reported = missing;
    await Bun.sleep(POLL_MS);
  }
  return 0;
}
