import { statSync } from "node:fs";
import { labelled, runningContainers } from "../../e2e/rig/containers.ts";
import { Pod } from "../../e2e/rig/pods.ts";
import { type Bench, percentile, repeat, report } from "./figures.ts";

const [NAME, ROOT] = ["replug.test/stick", "/run/replug"];
const ROUNDS = 9;
/** Longer than the helper stays, so that each time includes its start. */
const REST_MS = 11_000;
const LIMIT_MS = 10_000;

/** Times the fence and the repair by the node in a running container. The helper changes its cgroup before that. */
export const replug: Bench = async (cluster) => {
  const sysfs = cluster.fakeSysfs(ROOT);
  const plug = (round: number): string => sysfs.stick("1-1", `ttyUSB${round}`, "A", `240:${100 + round}`);
  let plugged = plug(0);
  const directories = { sys: `${ROOT}/sys`, dev: `${ROOT}/dev`, udev: `${ROOT}/udev` };
  await cluster.install({
    directories,
    resources: [{ name: NAME, usb: { serial: "A", subsystem: "tty" }, containerPath: "/dev/stick" }],
  });
  await Pod.start(cluster, "holder", { [NAME]: 1 }, labelled("holder"));
  const node = cluster.path(`/proc/${runningContainers(cluster)[0]?.pid}/root/dev/stick`);

  async function msUntil(isThere: boolean, act: () => void): Promise<number> {
    await Bun.sleep(REST_MS);
    const start = performance.now();
    act();
    while (!!statSync(node, { throwIfNoEntry: false }) !== isThere) {
      if (performance.now() - start > LIMIT_MS) throw new Error("the container's node has not changed");
      await Bun.sleep(1);
    }
    return performance.now() - start;
  }
  const rounds = await repeat(ROUNDS, async (round) => ({
    fence: await msUntil(false, () => sysfs.remove(plugged)),
    repair: await msUntil(true, () => {
      plugged = plug(round + 1);
    }),
  }));
  for (const [what, key] of [
    ["Unplug to fence", "fence"],
    ["Replug to repair", "repair"],
  ] as const) {
    const times = rounds.map((round) => round[key]);
    report(`${what}, median / most`, `${percentile(times, 0.5).toFixed(0)} / ${Math.max(...times).toFixed(0)} ms`);
  }
  await Pod.deleteAll(cluster);
  await cluster.install({});
  await cluster.systemctl("stop", "devplugd");
};
