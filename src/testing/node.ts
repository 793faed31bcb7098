import { expect } from "bun:test";
import { join } from "node:path";
import { Agent } from "../agent.ts";
import { parseConfig } from "../config/config.ts";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { listDirectory } from "../runtime/files.ts";
import { StandInKubelet } from "../standin/kubelet.ts";
import { eventually } from "./eventually.ts";
import { FakeSysfs } from "./fake-sysfs.ts";
import { afterTest, plug, recordLog, scratchDirectory, spawnCli, write } from "./fixtures.ts";

/** A node in a scratch directory: a stand-in kubelet, a /dev and a /sys, and agents that run on them. */
export class TestNode {
  root = scratchDirectory();
  kubelet = new StandInKubelet(join(this.root, "kubelet"));
  sysfs = new FakeSysfs(this.root);
  configPath = join(this.root, "etc/config.yaml");

  constructor() {
    afterTest(() => this.kubelet.stop());
  }

  /** With kubelet up and every resource registered. */
  static async serving(resources, settings = {}) {
    const node = new TestNode();
    await node.kubelet.start();
    const agent = await node.startAgent(resources(node), settings);
    await node.kubelet.until(() => agent.config.resources.every(({ name }) => node.kubelet.lists.has(name)));
    return { node, kubelet: node.kubelet, agent };
  }

  path(...parts) {
    return join(this.root, ...parts);
  }

  plug(name, target) {
    return plug(this.path("dev", name), target);
  }

  config(resources, settings = {}) {
    const directories = Object.fromEntries(
      ["state", "runtime", "sys", "dev", "udev", "cdi", "handlers"].map((name) => [name, this.path(name)]),
    );
    return JSON.stringify({ resources, kubelet: this.kubelet.settings, directories, ...settings });
  }

  parse(resources, settings) {
    return parseConfig([{ file: "test", text: this.config(resources, settings) }]);
  }

  writeConfig(resources, settings) {
    return write(this.configPath, this.config(resources, settings));
  }

  async startAgent(resources, { watchDirectory, ...settings } = {}) {
    const { lines, log, problems } = recordLog();
    const config = this.parse(resources, settings);
    const files = new FileWatcher(systemClock, problems, watchDirectory);
    const agent = await Agent.start(config, { clock: systemClock, log, problems, files });
    afterTest(() => agent.stop());
    const logs = (text) => eventually(() => expect(lines.join("\n")).toContain(text));
    return Object.assign(agent, { config, lines, problems, logs });
  }

  /** An agent in a process of its own, for signals and crashes. */
  spawnAgent(resources, { args = [], env, ...settings } = {}) {
    return spawnCli(["run", "--config", this.writeConfig(resources, settings), ...args], { env });
  }

  /** Runs a command on the config last written. */
  cli(...args) {
    return spawnCli([...args, "--config", this.configPath]).finished;
  }

  async restartKubelet() {
    this.kubelet.stop();
    await this.kubelet.start();
  }

  /** Waits until kubelet holds exactly these healthy IDs. */
  holds(resource, ids) {
    return eventually(() => {
      expect(this.kubelet.lists.has(resource)).toBe(true);
      expect(this.kubelet.healthy(resource).sort()).toEqual(ids.toSorted());
    });
  }

  sockets(directory = "device-plugins") {
    return listDirectory(this.path("kubelet", directory))
      .filter((name) => !name.startsWith("kubelet"))
      .sort();
  }
}
