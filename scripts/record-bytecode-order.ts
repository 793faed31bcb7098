// Usage: bun run profile. Records which functions an agent runs, so that the build can put their bytecode side by side.
// A stale record only costs resident memory: functions are matched by a hash of their syntax.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { StandInKubelet } from "../src/standin/kubelet.ts";
import { BYTECODE_ORDER } from "./compile.ts";

const RESOURCE = "example.com/null";
/** Long enough for the first check of kubelet's allocatable devices. */
const IDLE_MS = 2000;

const root = mkdtempSync(join(tmpdir(), "devplugd-profile-"));
const kubelet = new StandInKubelet(join(root, "kubelet"));
const [config, record] = [join(root, "config.yaml"), join(root, "order")];
const directories = { state: join(root, "state"), runtime: join(root, "run") };
await Bun.write(
  config,
  Bun.YAML.stringify(
    { kubelet: kubelet.settings, directories, resources: [{ name: RESOURCE, paths: ["/dev/nul?"] }] },
    null,
    2,
  ),
);

const agent = Bun.spawn(["dist/devplugd", "run", "--config", config], {
  env: { UV_THREADPOOL_SIZE: "1024", BUN_BYTECODE_ORDER_OUT: record },
});
for (let start = 0; start < 2; start++) {
  await kubelet.start();
  await kubelet.until(() => kubelet.lists.has(RESOURCE));
  await Bun.sleep(IDLE_MS);
  kubelet.stop();
}
agent.kill();
await agent.exited;
// The lines of the functions that did not run are most of the record, and change nothing.
await Bun.write(BYTECODE_ORDER, (await Bun.file(record).text()).replace(/^K .*\n/gm, ""));
rmSync(root, { recursive: true });
