import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { BINARY, Cluster, DEVICE_PLUGINS } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
}, 600_000);
afterAll(() => cluster?.down());

const fuse = { name: "example.com/fuse", paths: ["/dev/fuse"], replicas: 2 };

const expectCounts = (resource, capacity, allocatable = capacity) =>
  eventually(async () => expect(await cluster.counts(resource)).toEqual({ capacity, allocatable }));

describe("install", () => {
  test("works with no config and no kubelet", async () => {
    await cluster.systemctl("stop", "kubelet");
    const log = await cluster.follow("devplugd");
    await cluster.run(BINARY, "install");
    expect(await cluster.systemctl("is-active", "devplugd")).toBe("active");
    expect(await cluster.systemctl("is-enabled", "devplugd")).toBe("enabled");
    expect(await log()).toContain("the agent will go on waiting");
    await cluster.systemctl("start", "kubelet");
  });

  test("gives a pod a device that it can open", async () => {
    await cluster.install({ resources: [fuse] });
    const pod = await Pod.start(cluster, "with-fuse", { "example.com/fuse": 1 });
    expect(await pod.sh("exec 3<>/dev/fuse && stat -c %t:%T /dev/fuse")).toBe("a:e5");
    const without = await Pod.start(cluster, "without-fuse", {});
    expect(await without.sh("ls /dev")).not.toContain("fuse");
    await Pod.deleteAll(cluster);
  });

  test("run again, changes nothing and leaves the agent alone", async () => {
    const pid = await cluster.unitProperty("devplugd", "MainPID");
    expect(await cluster.run("devplugd", "install")).toContain("up to date");
    expect(await cluster.unitProperty("devplugd", "MainPID")).toBe(pid);
  });

  test("leaves a unit that systemd finds no fault with", async () => {
    const verdict = await cluster.attempt("systemd-analyze", "verify", "/etc/systemd/system/devplugd.service");
    expect(verdict).toEqual({ status: 0, stdout: "", stderr: "" });
  });

  test("is undone by uninstall, twice over and with kubelet down, keeping the config", async () => {
    await cluster.systemctl("stop", "kubelet");
    await cluster.run("devplugd", "uninstall");
    expect(await cluster.run(BINARY, "uninstall")).toBe("Nothing to remove.");
    expect(cluster.sockets()).toEqual([]);
    expect(existsSync(cluster.path("/usr/local/bin/devplugd"))).toBe(false);
    expect(await cluster.unitProperty("devplugd", "LoadState")).toBe("not-found");
    expect(readFileSync(cluster.path("/etc/devplugd/config.yaml"), "utf8")).toContain("example.com/fuse");
    await cluster.systemctl("start", "kubelet");
  });
});

describe("isolated CPUs have the right counts and one socket", () => {
  const RESOURCE = "windriver.com/isolcpus";
  const SOCKET = "windriver.com-isolcpus.sock";
  const socketPath = () => cluster.path(`${DEVICE_PLUGINS}/${SOCKET}`);

  beforeAll(async () => {
    cluster.write("/run/isolated", "1,4-5\n");
    await cluster.run("mount", "--bind", "/run/isolated", "/sys/devices/system/cpu/isolated");
    await cluster.install({ resources: [{ name: RESOURCE, isolatedCpus: true }] });
  });

  test.each([
    ["starting", async () => {}],
    ["restarting kubelet", () => cluster.systemctl("restart", "kubelet")],
    ["restarting the agent", () => cluster.systemctl("restart", "devplugd")],
    [
      "stopping and starting both",
      async () => {
        await cluster.systemctl("stop", "kubelet", "devplugd");
        await cluster.systemctl("start", "kubelet", "devplugd");
      },
    ],
    [
      "a power cut",
      async () => {
        await cluster.powerCut("devplugd");
        await cluster.boot("kubelet", "devplugd");
      },
    ],
    ["deleting the socket", async () => rmSync(socketPath())],
    ["renaming the socket", async () => renameSync(socketPath(), `${socketPath()}.old`)],
  ])("after %s", async (_, disturb) => {
    await disturb();
    await cluster.untilHeld(RESOURCE, ["1", "4", "5"]);
    await expectCounts(RESOURCE, 3);
    await eventually(() => expect(cluster.sockets()).toEqual([SOCKET]));
  });
});

describe("a running agent", () => {
  beforeAll(async () => {
    await cluster.makeNode("/run/fake/stick0");
    await cluster.install({ resources: [fuse, { name: "example.com/stick", paths: ["/run/fake/stick*"] }] });
    await expectCounts("example.com/stick", 1);
  });

  test("follows nodes that appear and vanish, with no new registration", async () => {
    const log = await cluster.follow("kubelet");
    await cluster.makeNode("/run/fake/stick1");
    await expectCounts("example.com/stick", 2);
    rmSync(cluster.path("/run/fake"), { recursive: true });
    await expectCounts("example.com/stick", 0);
    await cluster.makeNode("/run/fake/stick2");
    await expectCounts("example.com/stick", 1);
    expect(await log()).toContain("Processed device updates");
    expect(await log()).not.toContain("Got registration request");
  });

  test("turns a second agent away", async () => {
    const pid = await cluster.unitProperty("devplugd", "MainPID");
    const second = await cluster.attempt("devplugd", "run");
    expect(second.status).toBe(1);
    expect(second.stderr).toContain(`example.com/fuse is already served by another devplugd (pid ${pid})`);
    expect(await cluster.held("example.com/fuse")).toEqual(["fuse", "fuse::1"]);
  });

  test("gives journald its warnings at their priority", async () => {
    await cluster.systemctl("stop", "kubelet");
    const id = await cluster.unitProperty("devplugd", "InvocationID");
    const warnings = () => cluster.run("journalctl", "-o", "cat", "-p", "4..4", `_SYSTEMD_INVOCATION_ID=${id}`);
    await eventually(async () => expect(await warnings()).toMatch(/^waiting for kubelet: cannot connect to/m));
    expect(await warnings()).not.toContain("registered");
    await cluster.systemctl("start", "kubelet");
    await cluster.untilHeld("example.com/fuse", ["fuse", "fuse::1"]);
  });

  test("removes its sockets and exits 0 when stopped", async () => {
    await cluster.systemctl("stop", "devplugd");
    expect(await cluster.unitProperty("devplugd", "Result")).toBe("success");
    expect(cluster.sockets()).toEqual([]);
    await cluster.untilHeld("example.com/fuse", []);
  });

  test("starts from the last good config on a bad one, with the place and the cause in the journal", async () => {
    cluster.write("/etc/devplugd/config.yaml", "resources:\n  - name: example.com/fuse\n    path: /dev/fuse\n");
    const log = await cluster.follow("devplugd");
    await cluster.systemctl("start", "devplugd");
    await cluster.untilHeld("example.com/fuse", ["fuse", "fuse::1"]);
    expect(await log()).toContain('config.yaml:3:5: resources[0]: unknown key "path"; did you mean "paths"?');
    expect((await cluster.attempt("devplugd", "install")).status).toBe(2);
  });

  test("with no good config at all, waits for the fix", async () => {
    await cluster.systemctl("stop", "devplugd");
    rmSync(cluster.path("/var/lib/devplugd/configs"), { recursive: true });
    await cluster.systemctl("start", "devplugd");
    expect(await cluster.run("devplugd", "status")).toContain("this file's resources are not offered");
    cluster.configure({ resources: [fuse] });
    await cluster.untilHeld("example.com/fuse", ["fuse", "fuse::1"]);
  });

  test("keeps a pod through a power cut, with its drop-in broken and the main file a dangling link", async () => {
    const [main, dropIn] = ["/etc/devplugd/config.yaml", "/etc/devplugd/conf.d/extra.yaml"];
    const stick = { name: "example.com/stick", paths: "/run/fake/stick2" };
    const config = { resources: [fuse], directories: { state: "/var/lib/moved", runtime: "/run/devplugd/moved" } };
    cluster.write(dropIn, JSON.stringify({ resources: stick }));
    await cluster.install(config);
    await cluster.untilHeld(stick.name, [stick.paths]);
    const pod = await Pod.start(cluster, "holder", { [stick.name]: 1 });
    cluster.write(dropIn, "resourcs: []\n");
    await cluster.run("ln", "-sf", "/run/late/config.yaml", main);

    await pod.outlivePowerCut("devplugd");
    await cluster.untilHeld("example.com/fuse", ["fuse", "fuse::1"]);
    for (const command of ["status", "doctor"]) {
      const { stdout } = await cluster.attempt("devplugd", command);
      expect(stdout).toContain('extra.yaml:1:1: unknown key "resourcs"');
      expect(stdout).toContain(`cannot read ${main}`);
    }

    cluster.write(dropIn, JSON.stringify({ resources: { ...stick, replicas: 2 } }));
    cluster.write("/run/late/config.yaml", JSON.stringify({ ...config, resources: { ...fuse, replicas: 1 } }));
    await cluster.untilHeld(stick.name, [stick.paths, `${stick.paths}::1`]);
    await cluster.untilHeld("example.com/fuse", ["fuse"]);
  });
});
