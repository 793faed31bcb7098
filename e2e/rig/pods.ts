import { eventually } from "../../src/testing/eventually.ts";
import type { Cluster } from "./cluster.ts";

const POD_LIMIT_MS = 60_000;
const IDLE = {
  image: "localhost/busybox:rig",
  imagePullPolicy: "Never",
  command: ["sh", "-c", "until [ -e /dev/exit ]; do sleep 0.2; done"],
};

/** A bare pod of one idle container. */
export class Pod {
  private constructor(
    private readonly cluster: Cluster,
    readonly name: string,
  ) {}

  /** `container` adds to the container's spec, and `more` to the pod's. */
  static async start(
    cluster: Cluster,
    name: string,
    limits: Record<string, number>,
    container: object = {},
    more: object = {},
  ): Promise<Pod> {
    const main = { ...IDLE, name: "main", resources: { limits }, ...container };
    const spec = {
      hostNetwork: true,
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 1,
      containers: [main],
      ...more,
    };
    const file = `/run/pod-${name}.json`;
    cluster.write(file, JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }));
    const pod = new Pod(cluster, name);
    for (;;) {
      await cluster.run("kubectl", "create", "-f", file);
      const refusal = await eventually(() => pod.refusal(), POD_LIMIT_MS).catch(async (cause: unknown) => {
        throw new Error(`${name} has not started:\n${await pod.events()}`, { cause });
      });
      if (refusal === undefined) return pod;
      // Just after a restart kubelet admits by a count that is up to one status period old. No plugin can help that.
      if (!refusal.startsWith("OutOf")) throw new Error(`${name} was rejected: ${refusal}`);
      await cluster.run("kubectl", "delete", "pod", name);
    }
  }

  /** All its containers share one ResourceClaim. */
  static withClaim(cluster: Cluster, name: string, claim: string, containers = ["main"]): Promise<Pod> {
    return Pod.start(
      cluster,
      name,
      {},
      {},
      {
        containers: containers.map((name) => ({ ...IDLE, name, resources: { claims: [{ name: "device" }] } })),
        resourceClaims: [{ name: "device", resourceClaimName: claim }],
      },
    );
  }

  static async deleteAll(cluster: Cluster): Promise<void> {
    await cluster.run("kubectl", "delete", "pods", "--all", "--wait");
  }

  /** Throws while the pod is neither running nor rejected. */
  private async refusal(): Promise<string | undefined> {
    const { spec, status } = JSON.parse(await this.cluster.run("kubectl", "get", "pod", this.name, "-o", "json"));
    if (status.phase === "Failed") return `${status.reason}: ${status.message}`;
    await this.sh("true").catch(async (error: unknown) => {
      if (spec.resourceClaims) await this.nudgeIfNotAuthorised();
      throw error;
    });
    return undefined;
  }

  /** Kubelet may ask for a claim before the node authorizer knows its pod, and then waits a minute unless the pod changes. */
  private async nudgeIfNotAuthorised(): Promise<void> {
    if (!(await this.events()).includes("no relationship found")) return;
    await this.cluster.run("kubectl", "annotate", "pod", this.name, "--overwrite", `nudge=${crypto.randomUUID()}`);
  }

  private events(): Promise<string> {
    return this.cluster.run("kubectl", "get", "events", "--field-selector", `involvedObject.name=${this.name}`);
  }

  sh(script: string, container = "main"): Promise<string> {
    return this.cluster.run("kubectl", "exec", this.name, "-c", container, "--", "sh", "-c", script);
  }

  /** A rejected pod's phase can read Running for many seconds, so only getting into it proves that it runs. */
  async untilRunning(): Promise<void> {
    await eventually(() => this.sh("test ! -e /dev/exit"), POD_LIMIT_MS);
  }

  /** Throws unless this very pod runs again once kubelet and the units have booted together. */
  async outlivePowerCut(...units: string[]): Promise<void> {
    const log = await this.cluster.follow("kubelet");
    await this.cluster.powerCut(...units);
    await this.cluster.boot("kubelet", ...units);
    await this.untilRunning();
    if ((await log()).includes("Pod admission denied")) throw new Error(`kubelet rejected a pod:\n${await log()}`);
  }

  /** The container exits and kubelet starts it again, replaying the Allocate reply that it has kept. */
  async restartContainer(): Promise<void> {
    await this.cluster.attempt("kubectl", "exec", this.name, "--", "touch", "/dev/exit");
    await this.untilRunning();
  }
}
