import { existsSync, readFileSync } from "node:fs";
import { labelled, runningContainers } from "../../e2e/rig/containers.ts";
import { Pod } from "../../e2e/rig/pods.ts";
import { type Bench, percentile, repeat, report } from "./figures.ts";

const [NAME, ROOT] = ["replug.test/stick", "/run/replug"];
const ROUNDS = 9;
/** Longer than the helper stays, so that each time includes its start. */
const REST_MS = 11_000;
const LIMIT_MS = 10_000;

/** Times the fence by a running container's cgroup, which has to be of v1, and the repair by its node, which comes last. */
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
  const pid = runningContainers(cluster)[0]?.pid;
  const cgroup = /:devices:(.*)/.exec(await cluster.run("nsenter", "-C", "-t", "1", "cat", `/proc/${pid}/cgroup`))?.[1];
  if (!cgroup) throw new Error("this benchmark needs cgroup v1");
  const isFenced = (): boolean =>
    !readFileSync(cluster.path(`/sys/fs/cgroup/devices${cgroup}/devices.list`), "utf8").includes("c 240:");
  const hasNode = (): boolean => existsSync(cluster.path(`/proc/${pid}/root/dev/stick`));

  async function msUntil(isDone: () => boolean, act: () => void): Promise<number> {
    await Bun.sleep(REST_MS);
    const start = performance.now();
    act();
    while (!isDone()) {
      if (performance.now() - start > LIMIT_MS) throw new Error("the container has not changed");
      await Bun.sleep(1);
    }
    return performance.now() - start;
  }
  const rounds = await repeat(ROUNDS, async (round) => ({
    fence: await msUntil(isFenced, () => sysfs.remove(plugged)),
    repair: await msUntil(hasNode, () => {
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
