import { eventually } from "../../src/testing/eventually.ts";
import type { Cluster } from "./cluster.ts";

const POD_LIMIT_MS = 60_000;

/** A bare pod of one idle container. */
export class Pod {
  private constructor(
    private readonly cluster: Cluster,
    readonly name: string,
  ) {}

  /** `container` adds to the container's spec. */
  static async start(
    cluster: Cluster,
    name: string,
    limits: Record<string, number>,
    container: object = {},
  ): Promise<Pod> {
    const main = {
      name: "main",
      image: "localhost/busybox:rig",
      imagePullPolicy: "Never",
      command: ["sh", "-c", "until [ -e /dev/exit ]; do sleep 0.2; done"],
      resources: { limits },
      ...container,
    };
    const spec = {
      hostNetwork: true,
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 1,
      containers: [main],
    };
    cluster.write("/run/pod.json", JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }));
    await cluster.run("kubectl", "apply", "-f", "/run/pod.json");
    const pod = new Pod(cluster, name);
    await pod.untilRunning();
    return pod;
  }

  static async deleteAll(cluster: Cluster): Promise<void> {
    await cluster.run("kubectl", "delete", "pods", "--all", "--wait");
  }

  sh(script: string): Promise<string> {
    return this.cluster.run("kubectl", "exec", this.name, "--", "sh", "-c", script);
  }

  /** A rejected pod's phase can read Running for many seconds, so only getting into it proves that it runs. */
  async untilRunning(): Promise<void> {
    await eventually(() => this.sh("test ! -e /dev/exit"), POD_LIMIT_MS);
  }

  /** The container exits and kubelet starts it again, replaying the Allocate reply that it has kept. */
  async restartContainer(): Promise<void> {
    await this.cluster.attempt("kubectl", "exec", this.name, "--", "touch", "/dev/exit");
    await this.untilRunning();
  }
}
