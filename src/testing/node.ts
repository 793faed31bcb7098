import { expect } from "bun:test";
import { join } from "node:path";
import { Agent } from "../agent.ts";
import { nodeNameOf, parseConfig } from "../config/config.ts";
import { CLAIM, SLICE } from "../dra/objects.ts";
import { driverNameOf, toDnsLabel } from "../model/names.ts";
import { DRAPlugin } from "../rpc/gen/dra/v1_pb.ts";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { listDirectory } from "../runtime/files.ts";
import { isServed } from "../runtime/unix-socket.ts";
import { call, openClient } from "../standin/grpc.ts";
import { StandInKubelet } from "../standin/kubelet.ts";
import { serveApi } from "./api-server.ts";
import { eventually } from "./eventually.ts";
import { FakeSysfs } from "./fake-sysfs.ts";
import { afterTest, plug, recordLog, scratchDirectory, spawnCli, write } from "./fixtures.ts";

const NODE_NAME = nodeNameOf({});

/** A node in a scratch directory: a stand-in kubelet, a /dev and a /sys, and agents that run on them. */
export class TestNode {
  root = scratchDirectory();
  kubelet = new StandInKubelet(join(this.root, "kubelet"));
  sysfs = new FakeSysfs(this.root);
  configPath = join(this.root, "etc/config.yaml");

  /** The API server, for DRA. It starts with the first config that has `api: dra`. */
  api;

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
    const kubeconfig = this.path("etc/kubeconfig");
    if ([resources].flat().some((one) => one?.api === "dra")) this.api ??= serveApi(kubeconfig, NODE_NAME);
    const cluster = this.api && { kubeconfig };
    return JSON.stringify({ resources, kubelet: this.kubelet.settings, directories, ...cluster, ...settings });
  }

  parse(resources, settings) {
    return parseConfig([{ file: "test", text: this.config(resources, settings) }]);
  }

  writeConfig(resources, settings) {
    return write(this.configPath, this.config(resources, settings));
  }

  async startAgent(resources, { watchDirectory, isVendorMode, helperSocket, ...settings } = {}) {
    const { lines, log, problems } = recordLog();
    const config = this.parse(resources, settings);
    const files = new FileWatcher(systemClock, problems, watchDirectory);
    const agent = await Agent.start(config, { clock: systemClock, log, problems, files, isVendorMode, helperSocket });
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

  /** Waits until the resource's slices have exactly these replicas. */
  publishes(resource, ids) {
    return eventually(() => {
      const slices = this.api.all(SLICE).filter(({ spec }) => spec.driver === driverNameOf(resource));
      expect(slices.flatMap(({ spec }) => spec.devices.map(({ name }) => name)).sort()).toEqual(
        ids.map(toDnsLabel).sort(),
      );
    });
  }

  /** Does what the scheduler and kubelet do for a pod with a claim, named like the pod, on one replica. */
  async prepare(pod, resource, id) {
    const [driver, device, ref] = [driverNameOf(resource), toDnsLabel(id), { namespace: "default", name: pod }];
    const allocation = { devices: { results: [{ request: "main", driver, pool: NODE_NAME, device }] } };
    this.api.create(CLAIM, { metadata: ref, status: { allocation } });
    await this.callDriver(driver, DRAPlugin.method.nodePrepareResources, ref);
    this.kubelet.grants.push({ pod, resource: driver, ids: [device], claim: pod });
  }

  async unprepare(pod, resource) {
    const ref = { namespace: "default", name: pod };
    await this.callDriver(driverNameOf(resource), DRAPlugin.method.nodeUnprepareResources, ref);
    this.api.delete(CLAIM, ref);
    this.kubelet.deletePod(pod);
  }

  private async callDriver(driver, method, ref) {
    await eventually(async () =>
      expect(await isServed(this.kubelet.drivers.get(driver) ?? this.path("none"))).toBe(true),
    );
    const { uid } = this.api.get(CLAIM, ref).metadata;
    const client = openClient(this.kubelet.drivers.get(driver));
    const { claims } = await call(client, method, { claims: [{ ...ref, uid }] }).finally(() => client.close());
    if (claims[uid].error) throw new Error(claims[uid].error);
  }

  sockets(directory = "device-plugins") {
    return listDirectory(this.path("kubelet", directory))
      .filter((name) => !name.startsWith("kubelet"))
      .sort();
  }
}
