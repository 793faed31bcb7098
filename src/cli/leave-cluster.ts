import { join } from "node:path";
import { nodeNameOf } from "../config/config.ts";
import { configFilesOrigin } from "../config/load.ts";
import { loadAtStart } from "../config/origin.ts";
import { UNIT } from "../install/layout.ts";
import { configPathOf } from "../install/systemctl.ts";
import { listDirectory } from "../runtime/files.ts";
import { askAgents } from "../status/control.ts";

const LIMIT_MS = 15_000;
const POLL_MS = 100;

/** Has the running agent take back its labels and finalizers, and leave its Instances. Returns advice on what is left. */
export async function leaveCluster(): Promise<string[]> {
  const { config } = await loadAtStart(configFilesOrigin(await configPathOf(UNIT)));
  if (!config.akri && !config.cluster) return [];
  const { state, runtime } = config.directories;
  const served = listDirectory(join(state, "akri")).flatMap((namespace) =>
    listDirectory(join(state, "akri", namespace)).map((name) => `${namespace}/${name}`),
  );
  for (const deadline = performance.now() + LIMIT_MS; performance.now() < deadline; await Bun.sleep(POLL_MS)) {
    const answers = await askAgents(runtime, "leave").catch(() => []);
    if (answers.length === 0) break;
    if (answers.every(Boolean)) return served.length > 0 ? [`Left the Akri Configurations ${served.join(", ")}`] : [];
  }
  const onNode = config.cluster
    ? [`Warning: the Node ${nodeNameOf(config)} may keep devplugd's labels and its condition DevicesReady.`]
    : [];
  if (!config.akri) return onNode;
  return [
    ...onNode,
    `Warning: the agent is not running, or cannot reach the API server, so Akri's objects keep the finalizer ${nodeNameOf(config)}.`,
    ...(served.length > 0 ? [`It is on the Configurations ${served.join(", ")}, and on their Instances.`] : []),
    "Deleting those hangs until it is gone. Take it out with: kubectl edit akric,akrii --all-namespaces",
  ];
}
