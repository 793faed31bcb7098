import { appendFileSync, cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { KubeletDirectories } from "../../src/kubelet/directories.ts";
import { PodResources } from "../../src/kubelet/pod-resources.ts";
import { DevicePlugin } from "../../src/rpc/gen/deviceplugin/v1beta1_pb.ts";
import { listDirectory, lstat } from "../../src/runtime/files.ts";
import { call, openClient } from "../../src/standin/grpc.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { FakeSysfs } from "../../src/testing/fake-sysfs.ts";
import { plainReply } from "../../src/testing/plain-reply.ts";

const RIG = join(import.meta.dir, "rig");
export const BINARY = join(import.meta.dir, "../../dist/devplugd");
export const DEVICE_PLUGINS = "/var/lib/kubelet/device-plugins";

export interface Result {
  readonly status: number;
  readonly stdout: string;
  readonly stderr: string;
}

async function spawn(command: readonly string[]): Promise<Result> {
  const child = Bun.spawn([...command], { stdout: "pipe", stderr: "pipe" });
  const [status, stdout, stderr] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  return { status, stdout: stdout.trim(), stderr: stderr.trim() };
}

async function succeed(command: readonly string[]): Promise<string> {
  const { status, stdout, stderr } = await spawn(command);
  if (status !== 0) throw new Error(`${command.join(" ")} exited with ${status}:\n${stderr}\n${stdout}`);
  return stdout;
}

/** The running rig, as the tests, the soak and the benchmarks drive it. */
export class Cluster {
  podResources: PodResources;

  private constructor(private readonly pid: string) {
    this.podResources = this.podResourcesUnder("/var/lib/kubelet");
  }

  /** `gates` are feature gates, as Name=true. */
  static async up(gates = process.env.GATES ?? ""): Promise<Cluster> {
    const directory = await succeed(["env", `GATES=${gates}`, RIG, "up"]);
    return new Cluster(readFileSync(join(directory, "pid"), "utf8").trim());
  }

  /** Runs `work` on a cluster that is taken down afterwards, also on Ctrl-C. */
  static async with<T>(work: (cluster: Cluster) => Promise<T>): Promise<T> {
    const cluster = await Cluster.up();
    const interrupt = (): void => void cluster.down().finally(() => process.exit(130));
    process.once("SIGINT", interrupt).once("SIGTERM", interrupt);
    try {
      return await work(cluster);
    } finally {
      process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
      await cluster.down();
    }
  }

  async down(): Promise<void> {
    await succeed([RIG, "down"]);
  }

  /** Runs a command inside, and throws unless it succeeds. */
  run(...command: string[]): Promise<string> {
    return succeed([RIG, "exec", ...command]);
  }

  attempt(...command: string[]): Promise<Result> {
    return spawn([RIG, "exec", ...command]);
  }

  systemctl(...args: string[]): Promise<string> {
    return this.run("systemctl", ...args);
  }

  /** A path inside, as this process can reach it. */
  path(inside: string): string {
    return `/proc/${this.pid}/root${inside}`;
  }

  write(inside: string, content: string): void {
    mkdirSync(dirname(this.path(inside)), { recursive: true });
    writeFileSync(this.path(inside), content);
  }

  /** A character device; by default a second name for /dev/null. */
  async makeNode(inside: string, major = 1, minor = 3): Promise<void> {
    mkdirSync(dirname(this.path(inside)), { recursive: true });
    await succeed(["mknod", "-m", "666", this.path(inside), "c", String(major), String(minor)]);
  }

  /** A machine of invented hardware under `inside`, whose nodes are real ones. */
  fakeSysfs(inside: string): FakeSysfs {
    return new FakeSysfs(this.path(inside), (path, number) => {
      Bun.spawnSync(["mknod", "-m", "666", path, "c", ...number.split(":")]);
    });
  }

  /** Lays a drop-in over a unit; without `text`, empties it again. */
  async override(unit: string, text = ""): Promise<void> {
    this.write(`/etc/systemd/system/${unit}.service.d/zz-test.conf`, text);
    await this.systemctl("daemon-reload");
  }

  /** Writes the config (JSON is YAML), installs the compiled binary, and starts it afresh. */
  async install(config: object, ...flags: string[]): Promise<void> {
    await this.attempt("systemctl", "stop", "devplugd");
    this.configure(config);
    await this.run(BINARY, "install", ...flags);
  }

  /** Runs `install` from an executable that differs from the installed one. */
  upgrade(...flags: string[]): Promise<Result> {
    const next = "/run/next/devplugd";
    if (!lstat(this.path(next))) cpSync(BINARY, this.path(next));
    appendFileSync(this.path(next), "\0");
    return this.attempt(next, "install", ...flags);
  }

  configure(config: object): void {
    this.write("/etc/devplugd/config.yaml", JSON.stringify(config));
  }

  /** Starts a copy of the installed unit under another name, with these settings laid over it. */
  async startTwin(unit: string, serviceSettings: string): Promise<void> {
    const installed = readFileSync(this.path("/etc/systemd/system/devplugd.service"), "utf8");
    this.write(`/etc/systemd/system/${unit}.service`, `${installed}\n[Service]\n${serviceSettings}\n`);
    await this.systemctl("daemon-reload");
    await this.systemctl("restart", unit);
  }

  /** Kills everything, as losing power does. */
  async powerCut(...units: string[]): Promise<void> {
    await succeed([RIG, "power-cut", ...units]);
  }

  /** Starts the units in one transaction, as a boot does: only then does ordering between them apply. */
  async boot(...units: string[]): Promise<void> {
    const target = `boot-${units.join("-")}.target`;
    const wants = units.map((unit) => `${unit}.service`).join(" ");
    this.write(`/run/systemd/system/${target}`, `[Unit]\nDefaultDependencies=no\nWants=${wants}\n`);
    await this.systemctl("restart", "--no-block", target);
  }

  async unitProperty(unit: string, property: string): Promise<string> {
    return this.systemctl("show", "--value", "-p", property, unit);
  }

  /** Gives a function that reads what the unit logs from now on. */
  async follow(unit: string): Promise<() => Promise<string>> {
    await this.run("journalctl", "--sync");
    // Not a cursor: with -u, journalctl skips the first entry after one.
    const since = `@${(Date.now() / 1000).toFixed(3)}`;
    return async () => {
      await this.run("journalctl", "--sync");
      return this.run("journalctl", "-q", "-o", "cat", "-u", unit, "--since", since);
    };
  }

  podResourcesUnder(kubeletRoot: string): PodResources {
    return new PodResources(new KubeletDirectories({ rootDir: this.path(kubeletRoot) }));
  }

  /** The healthy IDs that kubelet reports as allocatable. */
  async held(resource: string): Promise<string[]> {
    return [...((await this.podResources.allocatable()).get(resource) ?? [])].sort();
  }

  async untilHeld(resource: string, ids: readonly string[]): Promise<void> {
    await eventually(async () => {
      const held = await this.held(resource);
      if (!Bun.deepEquals(held, ids.toSorted()))
        throw new Error(`kubelet holds [${held}] of ${resource}, not [${ids}]`);
    });
  }

  /** Waits until kubectl can use each CRD. `kubectl wait` cannot: it fails on one that has no conditions yet. */
  async untilCrdsServed(): Promise<void> {
    const names = await this.run("kubectl", "get", "crd", "-o", "jsonpath={.items[*].metadata.name}");
    await eventually(() => this.run("kubectl", "get", "--all-namespaces", names.replaceAll(" ", ",")));
  }

  /** Calls a plugin as kubelet does, and gives the reply or the status of the error. */
  allocate(socket: string, devicesIds: string[]): Promise<object> {
    const client = openClient(this.path(`${DEVICE_PLUGINS}/${socket}`));
    return call(client, DevicePlugin.method.allocate, { containerRequests: [{ devicesIds }] })
      .then(
        ({ containerResponses: [reply] }) => (reply ? plainReply(reply) : {}),
        ({ code }) => ({ code }),
      )
      .finally(() => client.close());
  }

  /** The counts on the Node object, which lag behind kubelet's pod-resources API. */
  async counts(resource: string): Promise<{ capacity: number; allocatable: number }> {
    const { status } = JSON.parse(await this.run("kubectl", "get", "node", "rig-node", "-o", "json"));
    return { capacity: Number(status.capacity[resource]), allocatable: Number(status.allocatable[resource]) };
  }

  /** The plugins' sockets in a directory. */
  sockets(directory = DEVICE_PLUGINS): string[] {
    return listDirectory(this.path(directory))
      .filter((name) => name !== "kubelet.sock" && lstat(join(this.path(directory), name))?.isSocket())
      .sort();
  }
}
