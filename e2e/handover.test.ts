import { afterAll, afterEach, beforeAll, expect, test } from "bun:test";
import { eventually } from "../src/testing/eventually.ts";
import { Cluster } from "./rig/cluster.ts";
import { hangMount } from "./rig/hung-mount.ts";
import { Pod } from "./rig/pods.ts";

// An agent that is replaced, and one that has to live beside a dead mount.

const [NEAR, GLOBBED, MOUNTED] = ["example.com/near", "example.com/globbed", "example.com/mounted"];
const [STICK, SHARE, STATE] = ["/run/near/stick0", "/run/far/share", "/var/lib/devplugd"];

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
  await cluster.makeNode(STICK);
  await cluster.makeNode("/run/far/local/tty0", 1, 5);
  await cluster.run("mkdir", SHARE);
  await cluster.override("devplugd", "[Service]\nWatchdogSec=4\n");
  await cluster.install({
    resources: [
      { name: NEAR, paths: "/run/near/stick*" },
      { name: GLOBBED, paths: "/run/far/*/tty*" },
      { name: MOUNTED, paths: "/dev/full", mounts: [SHARE] },
    ],
  });
  await cluster.untilHeld(NEAR, [STICK]);
}, 600_000);
afterAll(() => cluster?.down());
afterEach(async () => expect(await cluster.unitProperty("devplugd", "NRestarts")).toBe("0"));

const mainPid = () => cluster.unitProperty("devplugd", "MainPID");
const printed = (command) => cluster.attempt("devplugd", command).then(({ stdout, stderr }) => stdout + stderr);

test("an upgrade has the new agent ready before the old one stops, and systemd then watches the new one", async () => {
  const [old, log] = [await mainPid(), await cluster.follow("devplugd")];
  expect(await cluster.upgrade()).toMatchObject({ status: 0 });
  await cluster.untilHeld(NEAR, [STICK]);
  expect(await log()).toMatch(new RegExp(`ready to take over from=${old}\n(.*\n)*stopping`));
  expect(await log()).not.toContain("Stopped");
  const pid = await mainPid();
  await cluster.run("cmp", "/run/next/devplugd", `/proc/${pid}/exe`);
  expect(await cluster.run("cat", `/proc/${pid}/status`)).toMatch(/^PPid:\s+1$[\s\S]*^Seccomp:\s+2$/m);
  expect(await cluster.unitProperty("devplugd", "DropInPaths")).not.toContain("handover");

  const pings = new Set();
  await eventually(async () => {
    pings.add(await cluster.unitProperty("devplugd", "WatchdogTimestampMonotonic"));
    expect(pings.size).toBeGreaterThan(2);
  });
  await cluster.systemctl("reload", "devplugd");
  expect(await mainPid()).toBe(pid);
});

test("if the new agent fails, the old one serves on and its executable is put back", async () => {
  const [old, log] = [await mainPid(), await cluster.follow("kubelet")];
  await cluster.override("devplugd", "[Service]\nExecStart=\nExecStart=/usr/local/bin/devplugd run --no-such-flag\n");
  expect(await cluster.upgrade()).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("the old one serves on"),
  });
  await cluster.override("devplugd");
  expect(await mainPid()).toBe(old);
  await cluster.run("cmp", "/usr/local/bin/devplugd", `/proc/${old}/exe`);
  expect(await log()).not.toContain(NEAR);
});

test("a dead mount costs only the resources that touch it, through a hot-plug, a restart and an upgrade", async () => {
  {
    await using _ = await hangMount(cluster, SHARE);
    await cluster.makeNode("/run/far/local/tty1", 1, 8);
    await cluster.makeNode("/run/near/stick1", 1, 9);
    await cluster.untilHeld(NEAR, [STICK, "/run/near/stick1"]);
    await cluster.systemctl("restart", "devplugd");
    expect(await cluster.upgrade()).toMatchObject({ status: 0 });
    await cluster.untilHeld(GLOBBED, ["/run/far/local/tty0", "/run/far/local/tty1"]);
    await cluster.untilHeld(MOUNTED, []);
    expect(await (await Pod.start(cluster, "near", { [NEAR]: 2 })).sh(`stat -c %t:%T ${STICK}`)).toBe("1:3");
    for (const text of await Promise.all(["status", "doctor", "discover"].map(printed))) {
      expect(text).toContain(`${SHARE} does not answer`);
    }
  }
  await cluster.untilHeld(MOUNTED, ["full"]);
});

test("with a dead state directory the agent restarts, offers its devices and names the directory", async () => {
  await using _ = await hangMount(cluster, STATE);
  await cluster.systemctl("restart", "devplugd");
  await cluster.untilHeld(MOUNTED, ["full"]);
  await cluster.untilHeld(NEAR, [STICK, "/run/near/stick1"]);
  await eventually(async () => expect(await printed("status")).toMatch(new RegExp(`${STATE}.* does not answer`)));
});
