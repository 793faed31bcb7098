import { afterAll, beforeAll, expect, test } from "bun:test";
import { chmodSync, existsSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { CONTROLLER } from "./akri/controller.ts";
import { setUpAkri } from "./akri/setup.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { withOldSystemctl } from "./rig/old-systemctl.ts";
import { Pod } from "./rig/pods.ts";

const [NAME, ID] = ["example.com/stick", "/run/fake/stick"];
const VENDOR = "generic-device-plugin";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
  await cluster.makeNode(ID);
  // Loses every message, as an old systemd may.
  await cluster.run("mount", "--bind", "/bin/true", "/bin/systemd-notify");
  cluster.configure({ resources: [{ name: NAME, paths: ID }] });
}, 600_000);
afterAll(() => cluster?.down());

const install = (...flags) => cluster.attempt(...withOldSystemctl(cluster, BINARY, "install", ...flags));
const properties = (unit, ...names) => Promise.all(names.map((name) => cluster.unitProperty(unit, name)));

test("the agent starts with no notification, watchdog or system call filter", async () => {
  expect(await install("--before-kubelet")).toMatchObject({ status: 0 });
  expect(await properties("devplugd", "ActiveState", "Type", "WatchdogUSec")).toEqual(["active", "simple", "0"]);
  expect(await cluster.unitProperty("devplugd", "SystemCallFilter")).not.toContain("read");
  await cluster.systemctl("reload", "devplugd");
  await cluster.untilHeld(NAME, [ID]);
});

test("--before-kubelet still holds kubelet back until a held device is there", async () => {
  const pod = await Pod.start(cluster, "holder", { [NAME]: 1 });
  await cluster.powerCut("devplugd");
  rmSync(cluster.path(ID));
  const log = await cluster.follow("devplugd");
  await cluster.boot("kubelet", "devplugd");
  await eventually(async () => expect(await log()).toContain("waiting for devices"));
  expect(await cluster.unitProperty("devplugd", "SubState")).toBe("start-post");
  expect(await cluster.unitProperty("kubelet", "MainPID")).toBe("0");
  await cluster.makeNode(ID);
  await pod.untilRunning();
});

test("the controller runs with no capabilities, on the kubeconfig itself", async () => {
  await setUpAkri(cluster);
  await cluster.systemctl("start", CONTROLLER);
  const pid = await cluster.unitProperty(CONTROLLER, "MainPID");
  expect(await cluster.run("ps", "-o", "args=", "-p", pid)).toEndWith("/etc/devplugd/akri-controller.kubeconfig");
  expect(await cluster.run("cat", `/proc/${pid}/status`)).toMatch(/^CapEff:\s+0+$/m);
  await eventually(() => cluster.run("kubectl", "-n", "kube-system", "get", "lease", CONTROLLER));
});

test("a takeover that does not start is undone, and one that does serves", async () => {
  const unit = `/etc/systemd/system/${VENDOR}.service`;
  cluster.write(`/opt/${VENDOR}`, "#!/bin/sh\nexec sleep infinity\n");
  chmodSync(cluster.path(`/opt/${VENDOR}`), 0o755);
  cluster.write("/run/vendor.yaml", "devices: [{name: zero, groups: [{paths: [{path: /dev/zero}]}]}]");
  const text = `[Service]\nExecStart=/opt/${VENDOR} --config /run/vendor.yaml\n`;
  cluster.write(unit, `${text}InaccessiblePaths=/usr/local/bin\n`);
  await cluster.systemctl("daemon-reload");
  await cluster.systemctl("start", VENDOR);
  expect(await install("--as", VENDOR)).toMatchObject({ status: 1, stderr: expect.stringContaining("its own plugin") });
  expect(existsSync(cluster.path(`${unit}.d`))).toBe(false);

  cluster.write(unit, text);
  expect(await install("--as", VENDOR)).toMatchObject({ status: 0 });
  expect(await properties(VENDOR, "ActiveState", "Type")).toEqual(["active", "simple"]);
  await eventually(async () => expect(await cluster.held("devic.es/zero")).toHaveLength(1));
});

test("once systemd is upgraded, the next install brings the watchdog back", async () => {
  await cluster.run("umount", "/bin/systemd-notify");
  await cluster.run(BINARY, "install");
  for (const unit of ["devplugd", CONTROLLER, VENDOR]) expect(await cluster.unitProperty(unit, "Type")).toBe("notify");
  expect(await cluster.unitProperty("devplugd", "WatchdogUSec")).toBe("30s");
});
