import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { chmodSync, existsSync, readFileSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { BINARY, Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
}, 600_000);
afterAll(() => cluster?.down());

/** A unit whose plugin serves nothing, so that any device shows devplugd at work. */
async function startVendor(vendor, args, settings = "") {
  cluster.write(`/opt/${vendor}`, "#!/bin/sh\nexec sleep infinity\n");
  chmodSync(cluster.path(`/opt/${vendor}`), 0o755);
  cluster.write(
    `/usr/lib/systemd/system/${vendor}.service`,
    `[Service]\nExecStart=/opt/${vendor} ${args}\n${settings}\n`,
  );
  await cluster.systemctl("daemon-reload");
  await cluster.systemctl("restart", vendor);
}

const programOf = async (unit) => cluster.run("cat", `/proc/${await cluster.unitProperty(unit, "MainPID")}/comm`);

/** The steps that every vendor goes through, with a pod that is started under `as`. */
function swapsBothWays({ vendor, args, resource, ids, socket, request, look, seen }) {
  let pod: Pod;
  let reply: object;
  const expectServed = async () => {
    await cluster.untilHeld(resource, ids);
    expect(await cluster.allocate(socket, request)).toEqual(reply);
    expect(await pod.sh(look)).toBe(seen);
  };

  test("gives a pod what the contract says", async () => {
    await cluster.untilHeld(resource, ids);
    pod = await Pod.start(cluster, "holder", { [resource]: request.length });
    reply = await cluster.allocate(socket, request);
    await expectServed();
  });

  test("survives a kubelet restart", async () => {
    await cluster.systemctl("restart", "kubelet");
    await pod.untilRunning();
    await expectServed();
  });

  test("the imported config has the same IDs and replies, and the pod outlives the switch and a power cut", async () => {
    cluster.write("/etc/devplugd/config.yaml", await cluster.run("devplugd", "import", vendor, ...args));
    await cluster.systemctl("stop", vendor);
    await cluster.run(BINARY, "install");
    await pod.outlivePowerCut("devplugd");
    await expectServed();
  });

  test("and the switch back", async () => {
    await cluster.systemctl("disable", "--now", "devplugd");
    await cluster.systemctl("start", vendor);
    await pod.outlivePowerCut(vendor);
    await expectServed();
  });
}

describe("as isolcpu_plugin", () => {
  const vendor = "isolcpu_plugin";
  const PID_FILE = "/run/isolcpu_plugin.pid";
  const madeHere: string[] = [];
  const expectPidFile = async () =>
    expect(readFileSync(cluster.path(PID_FILE), "utf8").trim()).toBe(await cluster.unitProperty(vendor, "MainPID"));

  beforeAll(async () => {
    // The rig shares the machine's /dev.
    for (const cpu of [0, 1]) {
      const missing = ["/dev/cpu", `/dev/cpu/${cpu}`, `/dev/cpu/${cpu}/cpuid`].find((path) => !existsSync(path));
      if (!missing) continue;
      madeHere.push(missing);
      await cluster.makeNode(`/dev/cpu/${cpu}/cpuid`, 203, cpu);
    }
    cluster.write("/run/isolated", "0-1\n");
    await cluster.run("mount", "--bind", "/run/isolated", "/sys/devices/system/cpu/isolated");
    await startVendor(vendor, "-v=4", `ExecStartPost=/bin/sh -c 'echo $MAINPID >${PID_FILE}'`);
    await cluster.run(BINARY, "install", "--as", vendor);
  });
  afterAll(async () => {
    for (const path of madeHere) rmSync(path, { recursive: true, force: true });
    await Pod.deleteAll(cluster);
  });

  swapsBothWays({
    vendor,
    args: ["-v=4"],
    resource: "windriver.com/isolcpus",
    ids: ["0", "1"],
    socket: "windriver.com-isolcpus.sock",
    request: ["1", "0"],
    look: "stat -c %n=%t:%T /dev/cpu/*/cpuid",
    seen: "/dev/cpu/0/cpuid=cb:0\n/dev/cpu/1/cpuid=cb:1",
  });

  test("the reply has a read-only node for each CPU, and nothing else", async () => {
    const nodes = ["/dev/cpu/1/cpuid", "/dev/cpu/0/cpuid"];
    const devices = nodes.map((path) => `${path}:${path}:r`);
    expect(await cluster.allocate("windriver.com-isolcpus.sock", ["1", "0"])).toEqual({ devices });
    await expectPidFile();
  });

  test("uninstall gives the unit back", async () => {
    await cluster.run("devplugd", "uninstall", "--as", vendor);
    await eventually(async () => expect(await programOf(vendor)).toBe("sleep"));
    expect(cluster.sockets()).toEqual([]);
  });

  test("the unit shipped for StarlingX serves, and keeps the pidfile that its monitor is told of", async () => {
    const shipped = (name) => readFileSync(`${import.meta.dir}/../systemd/starlingx/${name}`, "utf8");
    expect(shipped("isolcpu_plugin.conf")).toContain(`pidfile = /var${PID_FILE}\n`);
    cluster.write(`/usr/lib/systemd/system/${vendor}.service`, shipped(`${vendor}.service`));
    await cluster.systemctl("daemon-reload");
    await cluster.systemctl("restart", vendor);
    await cluster.untilHeld("windriver.com/isolcpus", ["0", "1"]);
    await expectPidFile();
    await cluster.systemctl("stop", vendor);
    expect(existsSync(cluster.path(PID_FILE))).toBe(false);
  });
});

describe("as generic-device-plugin", () => {
  const vendor = "generic-device-plugin";
  const ids = ["a68db766f638034740111848aafee2d2dcd6b642", "e599ef874758d327fa12ad6d44bcd43b1af19dfb"];
  const device = "{name: fuse, groups: [{count: 2, paths: [{path: /dev/fuse, mountPath: /dev/inside/}]}]}";
  const get = (path) => cluster.run("busybox", "wget", "-qO-", `http://127.0.0.1:8080${path}`);

  test("settings that devplugd refuses leave the vendor's plugin running", async () => {
    await startVendor(vendor, "--device '{name: X}'");
    const pid = await cluster.unitProperty(vendor, "MainPID");
    const { status, stderr } = await cluster.attempt(BINARY, "install", "--as", vendor);
    expect([status, stderr]).toEqual([2, expect.stringContaining("was left as it is")]);
    expect(await cluster.unitProperty(vendor, "MainPID")).toBe(pid);
  });

  test("a unit that does not start with devplugd gets its own plugin back", async () => {
    await startVendor(vendor, `--device '${device}'`, "InaccessiblePaths=/usr/local/bin");
    const { status, stderr } = await cluster.attempt(BINARY, "install", "--as", vendor);
    expect([status, stderr]).toEqual([1, expect.stringContaining("has its own plugin again")]);
    await eventually(async () => expect(await programOf(vendor)).toBe("sleep"));
  });

  test("reads the unit's flags and variables, and doctor points out a domain that has changed", async () => {
    await startVendor(vendor, `--device '${device}'`, "Environment=DOMAIN=squat.ai");
    await cluster.run(BINARY, "install", "--as", vendor);
    await cluster.untilHeld("squat.ai/fuse", ids);
    await cluster.override(vendor, "[Service]\nEnvironment=DOMAIN=\n");
    await cluster.systemctl("restart", vendor);
    await cluster.untilHeld("devic.es/fuse", ids);
    expect((await cluster.attempt("devplugd", "doctor")).stdout).toContain("the node also lists squat.ai/fuse");
  });

  swapsBothWays({
    vendor,
    args: ["--device", device],
    resource: "devic.es/fuse",
    ids,
    socket: "devic.es-fuse.sock",
    request: ids.slice(0, 1),
    look: "exec 3<>/dev/inside/fuse && stat -c %t:%T /dev/inside/fuse",
    seen: "a:e5",
  });

  test("doctor points out the old domain also once only the Node lists it", async () => {
    const patch = JSON.stringify({ status: { capacity: { "squat.ai/null": "0" } } });
    await cluster.run(
      "kubectl",
      "patch",
      "node",
      "rig-node",
      "--subresource",
      "status",
      "--type",
      "merge",
      "-p",
      patch,
    );
    cluster.write("/run/other.yaml", "resources: [{name: devic.es/null, paths: /dev/null}]");
    await cluster.startTwin("other", "Environment=DEVPLUGD_CONFIG=/run/other.yaml");
    expect((await cluster.attempt("devplugd", "doctor")).stdout).toContain("the node also lists squat.ai/null");
    await cluster.systemctl("stop", "other");
  });

  test("answers /health, and has the vendor's metrics", async () => {
    expect(await get("/health")).toBe("");
    await cluster.systemctl("restart", "kubelet");
    await cluster.untilHeld("devic.es/fuse", ids);
    expect((await get("/metrics")).match(/^generic_.*/gm)).toEqual([
      'generic_device_plugin_devices{resource="devic.es/fuse"} 2',
      'generic_device_plugin_allocations_total{resource="devic.es/fuse"} 1',
      'generic_device_plugin_restarts_total{resource="devic.es/fuse"} 1',
    ]);
  });

  test("a plain uninstall gives the unit back too", async () => {
    await cluster.run("devplugd", "uninstall");
    await eventually(async () => expect(await programOf(vendor)).toBe("sleep"));
    expect(cluster.sockets()).toEqual([]);
  });
});
