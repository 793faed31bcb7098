import { mkdirSync } from "node:fs";
import { resolve } from "node:path";
import { type Cluster, DEVICE_PLUGINS } from "../../e2e/rig/cluster.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { compile } from "../compile.ts";

const BASELINE_BINARY = resolve("node_modules/.cache/baseline");

/** A plugin under measurement. It runs as its own systemd unit, and offers each device node in its directory. */
export class Subject {
  readonly directory: string;

  constructor(
    private readonly cluster: Cluster,
    readonly unit: "shipped" | "baseline",
  ) {
    this.directory = `/run/bench/${unit}`;
  }

  /** The unit as shipped, then the baseline. */
  static async all(cluster: Cluster): Promise<Subject[]> {
    await compile(`${import.meta.dir}/baseline.ts`, BASELINE_BINARY);
    await cluster.install({});
    await cluster.systemctl("stop", "devplugd");
    return (["shipped", "baseline"] as const).map((unit) => new Subject(cluster, unit));
  }

  resource(index = 0): string {
    return `${this.unit}.test/r${index}`;
  }

  socket(): string {
    return this.unit === "baseline" ? "baseline-0.sock" : `${this.unit}.test-r0.sock`;
  }

  async start(resources: number, devices = 1): Promise<void> {
    const { cluster, unit, directory } = this;
    await cluster.run("rm", "-rf", directory);
    mkdirSync(cluster.path(directory), { recursive: true });
    await cluster.run("sh", "-c", `for n in $(seq ${devices}); do busybox mknod ${directory}/d$n c 1 3; done`);

    if (unit === "baseline") {
      const command = `${BASELINE_BINARY} ${resources} ${directory}`;
      cluster.write(
        `/etc/systemd/system/${unit}.service`,
        `[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nExecStart=${command}\n`,
      );
      await cluster.systemctl("daemon-reload");
      await cluster.systemctl("restart", unit);
    } else {
      const specs = Array.from({ length: resources }, (_, index) => ({
        name: this.resource(index),
        paths: `${directory}/*`,
      }));
      await this.serve({ resources: specs });
    }
    await this.untilHeld(resources, devices);
  }

  async serve(config: object): Promise<void> {
    const { cluster, unit } = this;
    this.configure(config);
    if (unit === "baseline") throw new Error("the baseline takes no config");
    await cluster.startTwin(unit, `Environment=DEVPLUGD_CONFIG=${this.configFile}`);
  }

  configure(config: object): void {
    this.cluster.write(this.configFile, JSON.stringify(config));
  }

  get configFile(): string {
    return `${this.directory}.yaml`;
  }

  /** Polling costs kubelet CPU time, so it starts only after `quietMs`, in which the timed step can finish. */
  async untilHeld(resources: number, devices = 1, quietMs = 0): Promise<void> {
    await Bun.sleep(quietMs);
    await eventually(async () => {
      const view = await this.cluster.podResources.allocatable();
      for (let index = 0; index < resources; index++) {
        if (view.get(this.resource(index))?.size !== devices) throw new Error(`${this.resource(index)} is not held`);
      }
    }, 60_000);
  }

  async stop(): Promise<void> {
    await this.cluster.systemctl("stop", this.unit);
  }
}

/** Deletes the checkpoint. Kubelet rewrites all of it at each list, so old resources would slow the next subject. */
export async function forgetResources(cluster: Cluster): Promise<void> {
  await cluster.systemctl("stop", "kubelet");
  await cluster.run("rm", "-f", `${DEVICE_PLUGINS}/kubelet_internal_checkpoint`);
  await cluster.systemctl("start", "kubelet");
}
