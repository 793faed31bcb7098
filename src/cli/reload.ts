import { loadSettings } from "../config/load.ts";
import { askAgents, noAgent } from "../status/control.ts";
import type { ExitStatus } from "./output.ts";

export async function reload(options: { config?: string; pid?: string }): Promise<ExitStatus> {
  const { runtime } = (await loadSettings(options.config)).directories;
  const answers = await askAgents(runtime, "reload", options.pid === undefined ? undefined : Number(options.pid));
  if (answers.length === 0) throw noAgent(runtime);
  return 0;
}
