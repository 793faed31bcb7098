import { join } from "node:path";
import type { Directories } from "../../config/config.ts";

export const RELEASED = "the GPUs are released for maintenance; to end that, run: devplugd gpus resume";

/** While this file exists, no devplugd process opens a GPU. It outlives a restart of the agent, but not a reboot. */
export function releaseMarkIn({ runtime }: Pick<Directories, "runtime">): string {
  return join(runtime, "gpus-released");
}
