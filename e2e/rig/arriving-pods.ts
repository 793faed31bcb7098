import { eventually } from "../../src/testing/eventually.ts";
import type { Cluster } from "./cluster.ts";
import { type Container, labelled, runningContainers } from "./containers.ts";

const PROXY = "/run/api-proxy.sock";
const PODS = "http://localhost/api/v1/namespaces/default/pods";
const INTERVAL_MS = 1500;
const LOOK_MS = 100;
const KEPT_PODS = 6;

/** Keeps creating pods that ask for one device, deletes the oldest, and shows each container that starts to `inspect`. */
export class ArrivingPods {
  created = 0;
  inspected = 0;
  private readonly prefix = `arrival-${crypto.randomUUID().slice(0, 6)}`;
  private isStopping = false;
  private loops: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly cluster: Cluster,
    private readonly resource: string,
    /** Returns false if the container has ended before it could be checked. */
    private readonly inspect: (container: Container) => boolean,
  ) {}

  static async start(cluster: Cluster, resource: string, inspect: ArrivingPods["inspect"]): Promise<ArrivingPods> {
    const pods = new ArrivingPods(cluster, resource, inspect);
    // One proxy costs the two cores far less than a kubectl for each pod.
    const proxy = `rm -f ${PROXY}; exec kubectl proxy --unix-socket ${PROXY}`;
    await cluster.run(
      "systemd-run",
      "--collect",
      "-u",
      "api-proxy",
      "-E",
      "KUBECONFIG",
      "-E",
      "PATH",
      "sh",
      "-c",
      proxy,
    );
    await eventually(() => pods.request("GET", ""));
    pods.loops = Promise.all([pods.create(), pods.look()]);
    return pods;
  }

  async stop(): Promise<void> {
    this.isStopping = true;
    await this.loops;
    await this.request("DELETE", `?gracePeriodSeconds=0&labelSelector=${this.prefix}`);
    await this.cluster.systemctl("stop", "api-proxy");
  }

  private async create(): Promise<void> {
    while (!this.isStopping) {
      const name = `${this.prefix}-${++this.created}`;
      const image = { image: "localhost/busybox:rig", imagePullPolicy: "Never" };
      const container = { name: "main", ...image, ...labelled(name), resources: { limits: { [this.resource]: 1 } } };
      await this.request("POST", "", {
        metadata: { name, labels: { [this.prefix]: "" } },
        spec: {
          // Bound already, so that pods go on arriving while the node shows no device.
          nodeName: "rig-node",
          hostNetwork: true,
          automountServiceAccountToken: false,
          terminationGracePeriodSeconds: 1,
          containers: [container],
        },
      });
      if (this.created > KEPT_PODS) {
        await this.request("DELETE", `/${this.prefix}-${this.created - KEPT_PODS}?gracePeriodSeconds=0`);
      }
      await Bun.sleep(INTERVAL_MS);
    }
  }

  private async look(): Promise<void> {
    const seen = new Set<string>();
    while (!this.isStopping) {
      for (const container of runningContainers(this.cluster)) {
        const key = `${container.label} ${container.pid}`;
        if (container.label.startsWith(this.prefix) && !seen.has(key) && this.inspect(container)) seen.add(key);
      }
      this.inspected = seen.size;
      await Bun.sleep(LOOK_MS);
    }
  }

  private async request(method: string, path: string, body?: object): Promise<void> {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(PODS + path, {
      unix: this.cluster.path(PROXY),
      method,
      headers,
      body: JSON.stringify(body),
    });
    const text = await reply.text();
    if (!reply.ok && reply.status !== 404) throw new Error(`${method} ${PODS}${path}: ${text}`);
  }
}
