import { describe, expect, test } from "bun:test";
import { spawnSync } from "node:child_process";
import { chmodSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { compile } from "../../scripts/compile.ts";
import { eventually } from "../testing/eventually.ts";
import { cli, configFile, scratchDirectory, spawnCli, write } from "../testing/fixtures.ts";
import { TestNode } from "../testing/node.ts";
import { createProgram } from "./program.ts";

const NOBODY = 65_534;
const NAME = "example.com/null";
const ONE = [{ name: NAME, paths: "/dev/null" }];

test("bad usage exits 2", async () => {
  expect(await cli("chek")).toMatchObject({ status: 2, stderr: expect.stringContaining("Did you mean check?") });
  expect((await cli("wait-kubelet", "--timeout", "soon")).status).toBe(2);
  expect((await cli()).status).toBe(2);
});

test("version prints what --version prints", async () => {
  const printed = await cli("--version");
  expect(printed).toEqual({ status: 0, stdout: expect.stringMatching(/^\d+\.\d+\.\d+\+/), stderr: "" });
  expect(await cli("version")).toEqual(printed);
});

test("every command's help has examples", () => {
  for (const command of createProgram(() => {}).commands) {
    let help = "";
    command
      .configureOutput({
        writeOut: (text) => {
          help += text;
        },
      })
      .outputHelp();
    expect(help).toContain(`Examples:\n  devplugd ${command.name()}`);
  }
});

test.each([
  ["manifests", '"akri", "cluster", "dra"'],
  ["completions", '"bash", "zsh", "fish"'],
])("%s --help lists what its argument may be", async (command, choices) => {
  expect((await cli(command, "--help")).stdout.replace(/\s+/g, " ")).toContain(choices);
});

test.each(["check", "run"])("%s gives a bad config's place and cause, exit 2 and no stack trace", async (command) => {
  const path = configFile("resourcs: []\n");
  const stderr = `${path}:1:1: unknown key "resourcs"; did you mean "resources"?\n`;
  expect(await cli(command, "--config", path)).toEqual({ status: 2, stdout: "", stderr });
});

test("run says that it needs root, and does not blame inotify's limits", async () => {
  const directory = scratchDirectory();
  const [closed, executable, file] = ["closed", "devplugd", "config.yaml"].map((name) => join(directory, name));
  mkdirSync(closed, { mode: 0 });
  const kubelet = { rootDir: closed, devicePluginsDir: closed };
  write(file, JSON.stringify({ resources: ONE, kubelet, directories: { runtime: closed } }));
  // Compiled, since another user may be unable to reach Bun or the checkout.
  await compile(join(import.meta.dir, "../main.ts"), executable);
  for (const path of [directory, executable, file]) chmodSync(path, 0o755);

  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  const options = { ...user, cwd: directory, encoding: "utf8", timeout: 20_000 };
  const { status, stderr } = spawnSync(executable, ["run", "-c", file], options);
  chmodSync(closed, 0o700);
  expect(stderr).toContain("The agent needs root");
  expect(stderr).not.toContain("fs.inotify");
  expect(status).toBe(1);
});

test("check --json reports either way", async () => {
  const good = await cli("check", "--json", "-c", configFile(JSON.stringify({ resources: ONE })));
  expect(JSON.parse(good.stdout)).toMatchObject({ valid: true, config: { resources: [{ name: NAME }] } });
  const bad = await cli("check", "--json", "-c", configFile("a: b"));
  expect([bad.status, JSON.parse(bad.stdout).valid]).toEqual([2, false]);
});

test("the demo shows a registration, an allocation and a recovery", async () => {
  const { status, stdout } = await cli("demo");
  expect(stdout).toMatch(/example\.com\/random: random, urandom[\s\S]*It gets[\s\S]*again [\d.]+ ms/);
  expect(status).toBe(0);
});

describe("wait-kubelet", () => {
  test("returns quietly once kubelet accepts a connection", async () => {
    const node = new TestNode();
    const waiting = cli("wait-kubelet", "--timeout", "60", "--config", node.writeConfig([]));
    await node.kubelet.start();
    expect(await waiting).toEqual({ status: 0, stdout: "", stderr: "" });
  });

  test("with --unless-held, waits only while no pod holds a device", async () => {
    const { node, kubelet } = await TestNode.serving(() => [{ name: "example.com/null", paths: "/dev/null" }]);
    const waits = async () => {
      const flags = ["--unless-held", "--timeout", "0.05", "--config", node.writeConfig([])];
      return (await cli("wait-kubelet", ...flags)).stdout.includes("kubelet has not answered");
    };
    await kubelet.admit("holder", "example.com/null");
    await kubelet.stop();
    expect(await waits()).toBe(false);
    rmSync(node.path("kubelet/device-plugins/kubelet_internal_checkpoint"));
    expect(await waits()).toBe(true);
  });

  test("is not fooled by a file, and gives up with exit 0", async () => {
    const node = new TestNode();
    write(node.path("kubelet/device-plugins/kubelet.sock"));
    const { status, stdout } = await cli("wait-kubelet", "--timeout", "0.05", "--config", node.writeConfig([]));
    expect([status, stdout]).toEqual([0, expect.stringContaining("kubelet has not answered")]);
  });
});

describe("at a boot", () => {
  const waitDevices = (node, seconds) => node.cli("wait-devices", "--timeout", seconds);

  test.each(["device-plugin", "dra"])("wait-devices waits for the device of a %s pod", async (api) => {
    const node = new TestNode();
    const resources = [{ name: NAME, api, paths: node.plug("slow") }];
    node.writeConfig(resources);
    expect(await waitDevices(node, "600")).toEqual({ status: 0, stdout: "", stderr: "" });

    await node.kubelet.start();
    const agent = await node.startAgent(resources);
    await eventually(async () => expect((await agent.report()).resources[0].state).toBe("registered"));
    await (api === "dra" ? node.prepare("holder", NAME, node.path("dev/slow")) : node.kubelet.admit("holder", NAME));
    await agent.stop();
    await node.kubelet.stop();
    rmSync(node.path("dev/slow"));
    expect((await node.cli("wait-kubelet", "--unless-held", "--timeout", "0.05")).stdout).toBe("");
    expect((await waitDevices(node, "0.05")).stdout).toContain("will reject the pods that need: an agent that answers");

    await node.startAgent(resources);
    const { output, finished } = spawnCli(["wait-devices", "--timeout", "600", "--config", node.configPath]);
    await eventually(() => expect(output.stdout).toContain(`Waiting for ${NAME} `));
    node.plug("slow");
    expect((await finished).stdout).toContain("are all there");
    expect(node.sockets("plugins_registry")).toHaveLength(api === "dra" ? 1 : 0);
  });

  test("a resource that a pod holds is registered before the others", async () => {
    const others = Array.from({ length: 20 }, (_, index) => ({ name: `example.com/r${index}`, paths: "/dev/zero" }));
    const { node, kubelet, agent } = await TestNode.serving(() => [...others, ...ONE]);
    await kubelet.admit("holder", NAME);
    await agent.report();
    await node.restartKubelet();
    await kubelet.until(() => kubelet.lists.size === 21);
    expect([...kubelet.lists.keys()][0]).toBe(NAME);
  });
});

describe("run", () => {
  test("on SIGTERM ends its streams, removes its sockets and exits 0, logging JSON on request", async () => {
    const node = new TestNode();
    await node.kubelet.start();
    const { child, finished } = node.spawnAgent(ONE, { args: ["--log-format", "json"] });
    await node.holds(NAME, ["null"]);
    child.kill("SIGTERM");
    const { status, stderr } = await finished;
    expect(status).toBe(0);
    expect(node.sockets()).toEqual([]);
    await node.kubelet.until(() => !node.kubelet.lists.has(NAME));
    expect(
      stderr
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line)),
    ).toContainEqual(expect.objectContaining({ message: "found", resource: NAME }));
  });

  describe("--wait-for-devices", () => {
    /** A pod held a device that is now missing, and systemd-notify writes down what it is told. */
    async function rebooted(seconds) {
      const { node, kubelet, agent } = await TestNode.serving((node) => [{ name: NAME, paths: node.plug("slow") }]);
      await kubelet.admit("holder", NAME);
      await agent.stop();
      kubelet.stop();
      rmSync(node.path("dev/slow"));
      const notices = write(node.path("notices"));
      chmodSync(write(node.path("bin/systemd-notify"), `#!/bin/sh\necho "$1" >>${notices}\n`), 0o755);
      const config = node.writeConfig([{ name: NAME, paths: node.path("dev/slow") }]);
      const env = { PATH: node.path("bin"), NOTIFY_SOCKET: "unused", DEVPLUGD_WAIT_FOR_DEVICES: seconds };
      return { node, told: () => readFileSync(notices, "utf8"), ...spawnCli(["run", "-c", config], { env }) };
    }

    test("reports ready only once the held devices are back", async () => {
      const { node, told, output } = await rebooted("600");
      await eventually(() => expect(output.stderr).toContain("waiting for devices"));
      expect(told()).toBe("");
      node.plug("slow");
      await eventually(() => expect(told()).toBe("READY=1\n"));
    });

    test("or once its time is up", async () => {
      const { told, output } = await rebooted("0.1");
      await eventually(() => expect(told()).toBe("READY=1\n"));
      expect(output.stderr).toContain("without some devices");
    });
  });
});
