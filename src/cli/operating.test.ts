import { describe, expect, test } from "bun:test";
import { chmodSync, renameSync, rmSync, statSync } from "node:fs";
import { parseConfig } from "../config/config.ts";
import { agentSockets } from "../runtime/agent-socket.ts";
import { eventually } from "../testing/eventually.ts";
import { afterTest, spawnCli, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { render, styled, table } from "./output.ts";

const NULL = { name: "example.com/null", paths: "/dev/null" };
const ZERO = { name: "example.com/zero", paths: "/dev/zero" };
const STICK = { name: "example.com/stick", usb: { vendor: "10c4", product: "ea60", subsystem: "tty" } };
const STICK_ID = "usb-A7K2-if00-ttyUSB";

async function running(resources, settings, node = new TestNode()) {
  await node.kubelet.start();
  const agent = node.spawnAgent(resources, settings);
  await node.kubelet.until(() => resources.every(({ name }) => node.kubelet.lists.has(name)));
  const logs = (text) => eventually(() => expect(agent.output.stderr).toContain(text));
  return { node, kubelet: node.kubelet, agent, logs };
}

async function withHeldStick(settings) {
  const node = new TestNode();
  const stick = node.sysfs.stick("1-1", "ttyUSB0", "A7K2");
  const started = await running([{ ...STICK, replicas: 2 }], settings, node);
  await node.kubelet.admit("zigbee2mqtt", STICK.name);
  const unplug = () => {
    node.sysfs.remove(stick);
    return node.holds(STICK.name, []);
  };
  return { ...started, unplug };
}

describe("reloading", () => {
  test("an edit updates the open stream, and touches no other resource", async () => {
    const { node, kubelet } = await running([{ ...NULL, paths: ["/dev/null", "/dev/full"] }, ZERO]);
    node.writeConfig([{ ...NULL, replicas: 2, env: { A: "b" } }, ZERO]);
    await node.holds(NULL.name, ["null", "null::1"]);
    expect((await kubelet.allocate(NULL.name, ["null"])).envs).toEqual({ A: "b" });
    expect(kubelet.registrations).toHaveLength(2);
  });

  test("adding or removing a drop-in adds or removes its resource and socket", async () => {
    const { node, kubelet } = await running([NULL]);
    const dropIn = write(node.path("etc/conf.d/zero.yaml"), JSON.stringify({ resources: ZERO }));
    await node.holds(ZERO.name, ["zero"]);
    rmSync(dropIn);
    await eventually(() => expect(node.sockets()).toEqual(["example.com-null.sock"]));
    expect(kubelet.registrations).toHaveLength(2);
  });

  test("a new socket name causes a new registration, and leaves one socket", async () => {
    const { node, kubelet } = await running([NULL]);
    renameSync(write(`${node.configPath}.tmp`, node.config([{ ...NULL, socket: "other.sock" }])), node.configPath);
    await kubelet.until(() => kubelet.registrations.length === 2);
    await node.holds(NULL.name, ["null"]);
    expect(node.sockets()).toEqual(["other.sock"]);
  });

  test("a broken config is reported, also by `reload`, and the last good one keeps serving", async () => {
    const { node, kubelet, logs } = await running([NULL]);
    node.writeConfig([{ ...NULL, replica: 2 }]);
    await logs(`the last good config stays in use: ${node.configPath}:1:`);
    expect(await node.cli("reload")).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('did you mean "replicas"?'),
    });
    expect(kubelet.healthy(NULL.name)).toEqual(["null"]);
    node.writeConfig([{ ...NULL, replicas: 2 }]);
    expect((await node.cli("reload")).status).toBe(0);
    await node.holds(NULL.name, ["null", "null::1"]);
  });

  test("an emptied config file removes no resource until a reload is requested", async () => {
    const { node, kubelet, agent, logs } = await running([NULL]);
    write(node.configPath, "");
    await logs("is empty or gone");
    expect(kubelet.healthy(NULL.name)).toEqual(["null"]);
    agent.child.kill("SIGHUP");
    await eventually(() => expect(node.sockets()).toEqual([]));
    await logs('the change to "kubelet" takes effect at the next restart');
  });

  test("an edit that makes a list too long is refused, and the resource still sees new devices", async () => {
    const node = new TestNode();
    const resource = { name: NULL.name, paths: ["/dev/null", node.path("dev/late")] };
    const { logs } = await running([resource], {}, node);
    node.writeConfig([{ ...resource, replicas: 1_000_000 }]);
    await logs("would exceed kubelet's 4 MiB limit");
    await node.holds(NULL.name, ["null", node.plug("late")]);
  });
});

describe("status", () => {
  test("shows the state, the devices, their health and who holds them", async () => {
    const { node, unplug } = await withHeldStick();
    const { stdout } = await node.cli("status");
    expect(stdout).toMatch(/^example\.com\/stick +registered +\d+s +2\/2 +1$/m);
    expect(stdout).toMatch(/^example\.com\/stick +usb-A7K2-if00-ttyUSB +\S+\/ttyUSB0 +healthy +default\/zigbee2mqtt$/m);
    expect(stdout).not.toContain("\x1b");

    await unplug();
    const [{ resources }] = JSON.parse((await node.cli("status", "--json")).stdout).agents;
    expect(resources[0].devices).toMatchObject([
      {
        id: STICK_ID,
        healthy: false,
        reason: expect.stringContaining("ttyUSB0 is no longer found"),
        attributes: { serial: "A7K2" },
        holders: [{ namespace: "default", pod: "zigbee2mqtt", container: "main", id: STICK_ID }],
      },
    ]);
  });

  test("is served on a socket that only its owner can open, and fails clearly without an agent", async () => {
    const { node, agent } = await running([NULL]);
    expect(agentSockets(node.path("runtime")).map((path) => statSync(path).mode & 0o777)).toEqual([0o600]);
    agent.child.kill("SIGKILL");
    await agent.finished;
    expect(await node.cli("status")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("no agent is running"),
    });
  });

  test("--watch prints each change", async () => {
    const { node, kubelet } = await running([NULL]);
    const { output } = spawnCli(["status", "--watch", "--json", "-c", node.configPath]);
    const state = () => JSON.parse(output.stdout.trim().split("\n").at(-1)).agents[0].resources[0].state;
    await eventually(() => expect(state()).toBe("registered"));
    kubelet.stop();
    await eventually(() => expect(state()).toBe("unregistered"));
  });

  test("separates several agents with a blank line", async () => {
    const node = new TestNode();
    await node.startAgent([NULL]);
    await node.startAgent([ZERO]);
    node.writeConfig([]);
    expect((await node.cli("status")).stdout).toMatch(/^devplugd .*\n\ndevplugd /s);
  });

  test("a table escapes control characters in a device's text, with or without colour", () => {
    const lines = table(["A", "B"], [[styled("red", "\x1b[2J"), "x"]]);
    expect(render(lines, false)).toBe("A          B\n\\u001b[2J  x");
    expect(render(lines, true)).toEndWith("\x1b[31m\\u001b[2J\x1b[39m  x");
  });
});

describe("discover", () => {
  test("with no resources prints a config that selects each useful device", async () => {
    const node = new TestNode();
    node.sysfs.stick("1-1", "ttyUSB0", "A7K2\nresources: evil");
    node.sysfs.usb("1-2", { idVendor: "0bda", idProduct: "2838", product: "RTL2838" });
    node.sysfs.add(`${node.sysfs.pci("0000:00:02.0", "i915")}/drm/renderD128`, "drm", { node: "dri/renderD128" });
    node.plug("fuse");
    node.writeConfig([]);
    const { stdout } = await node.cli("discover");
    expect(stdout).toContain("RTL2838");
    const names = ["serial", "gpu", "usb", "fuse"].map((name) => `example.com/${name}`);
    expect(parseConfig([{ file: "pasted", text: stdout }]).resources.map(({ name }) => name)).toEqual(names);

    write(node.path("etc/conf.d/pasted.yaml"), stdout);
    const { resources } = JSON.parse((await node.cli("discover", "--json")).stdout);
    expect(resources.map(({ devices, notes }) => [devices.length, notes])).toEqual(names.map(() => [1, []]));
  });

  test("with no resources suggests NVIDIA's GPUs if /dev/nvidiaN exists", async () => {
    const node = new TestNode();
    node.sysfs.stick("1-1", "ttyUSB0", "A7K2");
    write(node.path("dev/nvidia0"));
    node.writeConfig([]);
    expect((await node.cli("discover")).stdout).toContain("nvidia0\n  - name: nvidia.com/gpu\n    nvidia: {}\n");
  });

  test("reports only USB devices as the nearest match of a USB selector", async () => {
    const node = new TestNode();
    node.sysfs.add("/devices/virtual/tty/tty1", "tty");
    node.writeConfig([STICK]);
    expect((await node.cli("discover")).stdout).toMatch(/this machine has no USB device.*add --all/s);
  });

  test("with a config shows what would be offered and why the rest is not, and writes nothing", async () => {
    const node = new TestNode();
    node.sysfs.stick("1-1", "ttyUSB0", "A7K2");
    node.writeConfig([
      STICK,
      { name: "example.com/typo", usb: { ...STICK.usb, product: "ea61" } },
      { name: "example.com/path", paths: node.path("dev/ttyUBS*") },
      { name: "example.com/tagged", udev: 'KERNEL=="ttyUSB0", TAG=="x"' },
    ]);
    const { stdout } = await node.cli("discover");
    expect(stdout).toContain(`example.com/stick: 1 device, 1 allocatable\n`);
    expect(stdout).toContain('the nearest is /dev/ttyUSB0, which fails product: ea61 (it has "ea60")');
    expect(stdout).toContain("has no ttyUBS*; the nearest is ttyUSB0");
    expect(stdout).toContain("udev is not running here");
    expect(statSync(node.path("state"), { throwIfNoEntry: false })).toBeUndefined();
  });
});

describe("doctor", () => {
  const findings = async (node) => JSON.parse((await node.cli("doctor", "--json")).stdout).findings;
  const finds = async (node, code, text) =>
    expect(await findings(node)).toContainEqual(
      expect.objectContaining({ code, cause: expect.stringContaining(text) }),
    );

  test("finds nothing wrong with a healthy node", async () => {
    const { node } = await withHeldStick();
    expect(await node.cli("doctor")).toMatchObject({
      status: 0,
      stdout: "No problem found. Kubelet has every device that devplugd offers.\n",
    });
  });

  test("notes a drop-in that is skipped because of its file name, as check does", async () => {
    const node = new TestNode();
    node.writeConfig([NULL]);
    for (const name of ["usb.conf", "README", "old.yaml.bak"]) write(node.path("etc/conf.d", name));
    const cause = `${node.path("etc/conf.d/usb.conf")} is not read`;
    await finds(node, "doubtful-config", cause);
    expect(await node.cli("check")).toMatchObject({
      status: 0,
      stderr: `warning: ${cause}; end its name in .yaml, .yml or .json\n`,
    });
  });

  test("notes a drop-in that overrides a key of the whole agent, as check does", async () => {
    const node = new TestNode();
    node.writeConfig([NULL], { listen: "127.0.0.1:9100", log: { level: "warn" }, nodeName: "edge" });
    const dropIn = write(node.path("etc/conf.d/import.yaml"), 'listen: ":8080"\nlog: { format: json }\nnodeName: edge');
    const cause = `${dropIn}:1:9: listen is ":8080", which overrides "127.0.0.1:9100" at ${node.configPath}:1:`;
    await finds(node, "doubtful-config", cause);
    expect((await node.cli("check")).stderr.trimEnd().split("\n")).toEqual([expect.stringContaining(cause)]);
  });

  test("reports an agent or a kubelet that is down", async () => {
    const { node, kubelet, agent } = await running([NULL]);
    kubelet.stop();
    await eventually(async () => expect((await findings(node)).map(({ code }) => code)).toEqual(["kubelet-down"]));
    agent.child.kill();
    await agent.finished;
    await finds(node, "agent-down", "no agent is running");
    expect((await node.cli("doctor")).status).toBe(1);
  });

  test.each([
    ["devicePluginsDir", "but kubelet listens in"],
    ["rootDir", "kubelet's allocatable devices cannot be read"],
  ])("reports a wrong %s", async (setting, cause) => {
    const node = new TestNode();
    await node.kubelet.start();
    node.spawnAgent([NULL], { kubelet: { ...node.kubelet.settings, [setting]: node.path("wrong") } });
    await eventually(() => finds(node, "wrong-directory", cause));
  });

  test("reports another plugin that registered the same resource name", async () => {
    const { node } = await running([NULL]);
    await node.startAgent([{ ...NULL, paths: "/dev/zero", socket: "other.sock" }], {
      directories: { runtime: node.path("other") },
    });
    await node.holds(NULL.name, ["zero"]);
    await finds(node, "name-conflict", "kubelet lists zero");
  });

  test("reports a dangling link, a rule that matches nothing, and an unhealthy device", async () => {
    const { node, unplug } = await withHeldStick();
    await unplug();
    const extra = [
      { name: "example.com/link", paths: node.plug("link", "nowhere") },
      { name: "example.com/none", udev: 'KERNEL=="usb2"' },
    ];
    write(node.path("etc/conf.d/more.yaml"), JSON.stringify({ resources: extra }));
    await Promise.all(extra.map(({ name }) => node.holds(name, [])));
    await finds(node, "scan", "the link leads nowhere");
    await finds(node, "no-devices", 'which fails KERNEL=="usb2" (it has "usb1")');
    await finds(node, "unhealthy", `${STICK_ID} is unhealthy`);
    const { stdout } = await node.cli("status");
    expect(stdout).toContain("example.com/none has no devices; if it should, run devplugd doctor");
    expect(stdout).not.toContain(`${STICK.name} has no devices`);
  });

  test("asks for a resource only where the config is valid and has none", async () => {
    const { node } = await running([]);
    await eventually(() => finds(node, "no-resources", "the config offers nothing"));
    node.writeConfig([{ ...NULL, containerpath: "/dev/x" }]);
    await finds(node, "config", "containerpath");
    expect((await findings(node)).map(({ code }) => code)).not.toContain("no-resources");
  });

  test("notes a device node that a non-root pod could not open", async () => {
    const { node } = await withHeldStick();
    chmodSync(write(node.path("private")), 0o660);
    renameSync(node.plug("next", node.path("private")), node.path("dev/ttyUSB0"));
    const fix = expect.stringContaining(`supplementalGroups: [${process.getgid()}]`);
    expect(await findings(node)).toMatchObject([{ severity: "note", code: "permissions", fix }]);
  });
});

describe("HTTP", () => {
  /** A port that the kernel has just found free, held until `release`. */
  function takePort() {
    const listener = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
    afterTest(() => listener.stop(true));
    const listen = `127.0.0.1:${listener.port}`;
    return { listen, release: () => listener.stop(true), get: (path) => fetch(`http://${listen}${path}`) };
  }

  test("devices are served while the port is in use, and the port is bound once it is free", async () => {
    const { listen, release, get } = takePort();
    const { node, logs } = await running([NULL], { listen });
    await logs(`cannot listen on ${listen}`);
    release();
    await eventually(async () => expect((await get("/healthz")).status).toBe(200));
    expect((await get("/other")).status).toBe(404);
    node.writeConfig([NULL]);
    await eventually(() => expect(get("/healthz")).rejects.toThrow());
  });

  test("metrics and readiness follow devices, holders, allocations and recoveries", async () => {
    const { listen, release, get } = takePort();
    release();
    const { node, kubelet, unplug } = await withHeldStick({ listen });
    await eventually(async () => expect((await get("/readyz")).status).toBe(200));
    await kubelet.allocate(STICK.name, ["unknown"]).catch(() => {});
    kubelet.stop();
    await eventually(async () => expect(await (await get("/readyz")).text()).toBe(`not registered: ${STICK.name}\n`));
    await kubelet.start();
    await node.holds(STICK.name, [STICK_ID, `${STICK_ID}::1`]);
    await unplug();

    const resource = `resource="${STICK.name}"`;
    expect((await (await get("/metrics")).text()).split("\n")).toEqual(
      expect.arrayContaining([
        `devplugd_devices{${resource},health="unhealthy"} 1`,
        `devplugd_replicas{${resource},health="unhealthy"} 2`,
        `devplugd_registration_state{${resource},state="registered"} 1`,
        `devplugd_backoff_seconds{${resource}} 0`,
        `devplugd_allocations_total{${resource},result="error"} 1`,
        `devplugd_recovery_duration_seconds_count{${resource}} 1`,
        `devplugd_held_replicas{${resource},device="${STICK_ID}",namespace="default",pod="zigbee2mqtt",container="main"} 1`,
      ]),
    );
  });
});
