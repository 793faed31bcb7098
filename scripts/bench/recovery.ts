import { renameSync, rmSync } from "node:fs";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { OWN_ARCHITECTURE, Release } from "../../e2e/rig/release.ts";
import { usageOf } from "../../e2e/rig/usage.ts";
import { eventually } from "../../src/testing/eventually.ts";
import {
  type Bench,
  inTurn,
  KUBELET_LISTENS,
  LIST_HELD,
  LIST_LOST,
  medianMs,
  memory,
  repeat,
  report,
  timesOf,
  wallClockMs,
} from "./figures.ts";
import { forgetResources, type Subject } from "./subjects.ts";

let plugCount = 0;

export async function timeKubeletRestart(
  cluster: Cluster,
  subject: Subject,
  resources: number,
  devices = 1,
): Promise<number> {
  const log = await cluster.follow("kubelet");
  await cluster.systemctl("restart", "kubelet");
  await subject.untilHeld(resources, devices, resources * devices > 1 ? 700 : 250);
  const text = await log();
  const held = timesOf(text, LIST_HELD, `${subject.unit}.test/`);
  return Math.max(...held) - Math.max(...timesOf(text, KUBELET_LISTENS));
}

/** Times adding one device to the `present` ones, then removes it. */
export async function timeHotPlug(cluster: Cluster, subject: Subject, present: number): Promise<number> {
  // A new name each time, since the agent would damp one device that is replugged this often.
  const plugged = cluster.path(`${subject.directory}/plugged${++plugCount}`);
  await cluster.makeNode("/run/bench/spare");
  const log = await cluster.follow("kubelet");
  const start = wallClockMs();
  renameSync(cluster.path("/run/bench/spare"), plugged);
  await subject.untilHeld(1, present + 1, 60 + present / 10);
  const elapsed = Math.min(...timesOf(await log(), LIST_HELD, `healthyCount=${present + 1}`)) - start;
  rmSync(plugged);
  await subject.untilHeld(1, present, 60 + present / 5);
  return elapsed;
}

export const kubeletRestart: Bench = async (cluster, subjects) => {
  for (const [resources, turns] of [
    [1, 7],
    [100, 3],
  ] as const) {
    // Three passes, so that a spell of load on the machine does not skew one subject.
    const passes = await repeat(3, () =>
      inTurn(subjects, async (subject) => {
        await forgetResources(cluster);
        await subject.start(resources);
        const times = await repeat(turns, () => timeKubeletRestart(cluster, subject, resources));
        return { times, usage: await usageOf(cluster, subject.unit) };
      }),
    );
    const medians = subjects.map((_, index) => medianMs(passes.flatMap((pass) => pass[index]?.times ?? [])));
    report(`New kubelet.sock to list held, ${resources === 1 ? "1 resource" : "last of 100 resources"}`, ...medians);
    if (resources > 1) report("Right after that, MiB", ...(passes[0] ?? []).map(({ usage }) => memory(usage)));
  }
};

export const hotPlug: Bench = async (cluster, subjects) => {
  const results = await inTurn(subjects, async (subject) => {
    await subject.start(1);
    return repeat(21, () => timeHotPlug(cluster, subject, 1));
  });
  report("Device appears to list held", ...results.map(medianMs));
};

export const agentRestart: Bench = async (cluster, subjects) => {
  const gap = async (resource: string, act: () => Promise<unknown>): Promise<number> => {
    const log = await cluster.follow("kubelet");
    await act();
    await Bun.sleep(500);
    return eventually(async () => {
      const text = await log();
      const [lost] = timesOf(text, LIST_LOST, resource);
      const [held] = timesOf(text, LIST_HELD, resource);
      if (!lost || !held) throw new Error(`${resource} has not come back`);
      return held - lost;
    });
  };
  for (const [what, ...verb] of [
    ["is restarted", "restart"],
    ["is killed", "kill", "--signal", "KILL"],
  ] as const) {
    const results = await inTurn(subjects, async (subject) => {
      await subject.start(1);
      return repeat(7, () => gap(subject.resource(), () => cluster.systemctl(...verb, subject.unit)));
    });
    report(`Gap while the plugin ${what}`, ...results.map(medianMs));
  }

  await cluster.install({ resources: [{ name: "upgrade.test/r0", paths: "/dev/null" }] });
  await cluster.untilHeld("upgrade.test/r0", ["null"]);
  // The subjects name their own config, which their ExecStartPre= has to load. The installed unit is spared that.
  const restarts = await repeat(21, () => gap("upgrade.test/r0", () => cluster.systemctl("restart", "devplugd")));
  report("Gap while the installed unit is restarted", medianMs(restarts));
  const upgrades = await repeat(21, () => gap("upgrade.test/r0", () => cluster.upgrade()));
  report("Gap while it is upgraded with `install`", medianMs(upgrades));

  await cluster.run("devplugd", "uninstall");
  const release = await Release.build("--arch", OWN_ARCHITECTURE, "--format", "deb");
  try {
    const installPackage = (): Promise<string> => cluster.run("dpkg", "--no-triggers", "--install", release.deb());
    await installPackage();
    await cluster.untilHeld("upgrade.test/r0", ["null"]);
    const gaps = await repeat(21, () => gap("upgrade.test/r0", installPackage));
    report("Gap while it is upgraded with `dpkg`", medianMs(gaps));
    await cluster.run("dpkg", "--no-triggers", "--remove", "devplugd");
  } finally {
    release.remove();
  }
  await cluster.install({});
  await cluster.systemctl("stop", "devplugd");
};
