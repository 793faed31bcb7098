import { type Client, ConnectError, createClient } from "@connectrpc/connect";
import * as v from "valibot";
import { openChannel } from "../rpc/client.ts";
import { ContainerState, RuntimeService } from "../rpc/gen/cri/v1_pb.ts";
import { cannot } from "../runtime/errors.ts";

const OPTIONS = { timeoutMs: 2000 };

/** The CRI sockets of k3s and RKE2, k0s, MicroK8s and CRI-O. Containerd's own is last: it may serve only Docker. */
const USUAL_SOCKETS = [
  "/run/k3s/containerd/containerd.sock",
  "/run/k0s/containerd.sock",
  "/var/snap/microk8s/common/run/containerd.sock",
  "/run/crio/crio.sock",
  "/run/containerd/containerd.sock",
];

const LABELS = {
  podUid: "io.kubernetes.pod.uid",
  namespace: "io.kubernetes.pod.namespace",
  pod: "io.kubernetes.pod.name",
  container: "io.kubernetes.container.name",
} as const;

const [optionalNumber, optionalText] = [v.nullish(v.number()), v.nullish(v.string())];

/** CRI promises nothing about this text, but containerd and CRI-O agree on these fields. The rest may hold secrets. */
const Info = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    pid: v.number(),
    runtimeSpec: v.object({
      linux: v.object({
        devices: v.nullish(
          v.array(
            v.object({
              ...{ path: v.string(), type: v.string(), major: v.number(), minor: v.number() },
              ...{ fileMode: optionalNumber, uid: optionalNumber, gid: optionalNumber },
            }),
          ),
          [],
        ),
        namespaces: v.nullish(v.array(v.object({ type: v.string() })), []),
        resources: v.object({
          devices: v.nullish(
            v.array(
              v.object({
                allow: v.boolean(),
                type: optionalText,
                major: optionalNumber,
                minor: optionalNumber,
                access: optionalText,
              }),
            ),
            [],
          ),
        }),
      }),
    }),
  }),
);

export type ContainerName = Record<keyof typeof LABELS, string>;

export interface Container extends ContainerName {
  readonly id: string;
}

/** A node that the runtime made when it created the container. */
export interface InitialNode {
  readonly path: string;
  /** Such as `char/188:0`. */
  readonly number: string;
  /** Letters from `rwm`. */
  readonly access: string;
  readonly uid?: number;
  readonly gid?: number;
  readonly mode?: number;
}

export interface ContainerDetails extends Container {
  readonly pid: number;
  readonly nodes: readonly InitialNode[];
  /** Its cgroup allows every device. */
  readonly isPrivileged: boolean;
  readonly hasUserNamespace: boolean;
}

/** The container runtime's CRI socket. Each call has a connection of its own, so the runtime may restart at any time. */
export class ContainerRuntime {
  readonly sockets: readonly string[];

  constructor(socket?: string) {
    this.sockets = socket ? [socket] : USUAL_SOCKETS;
  }

  /** Such as `containerd` or `cri-o`. */
  name(): Promise<string> {
    return this.ask(async (runtime) => (await runtime.version({}, OPTIONS)).runtimeName);
  }

  /** Containerd's settings, as JSON. */
  config(): Promise<string | undefined> {
    return this.ask(async (runtime) => (await runtime.status({ verbose: true }, OPTIONS)).info.config);
  }

  findRunning(name: Partial<ContainerName>): Promise<Container | undefined> {
    const labels = Object.entries(LABELS).map(([key, label]) => [label, name[key as keyof ContainerName]]);
    const labelSelector = Object.fromEntries(labels.filter(([, value]) => value));
    const filter = { state: { state: ContainerState.CONTAINER_RUNNING }, labelSelector };
    return this.ask(async (runtime) => (await runtime.listContainers({ filter }, OPTIONS)).containers.map(named)[0]);
  }

  /** Undefined unless the container is running. */
  async inspect(containerId: string): Promise<ContainerDetails | undefined> {
    const { status, info } = await this.ask((runtime) =>
      runtime.containerStatus({ containerId, verbose: true }, OPTIONS),
    );
    if (status?.state !== ContainerState.CONTAINER_RUNNING) return undefined;
    const parsed = v.safeParse(Info, info.info);
    if (!parsed.success) throw new Error("the container runtime does not tell a container's process and devices");
    const { devices, namespaces, resources } = parsed.output.runtimeSpec.linux;
    const allowed = resources.devices.filter(({ allow }) => allow);
    const isAny = (value: unknown): boolean => [undefined, null, "", "a", -1].includes(value as string);
    const nodes = devices.map(({ path, type, major, minor, fileMode, uid, gid }) => {
      const matches = (wanted: unknown, value: unknown): boolean => isAny(wanted) || wanted === value;
      const rules = allowed.filter(
        (rule) => matches(rule.type, type) && matches(rule.major, major) && matches(rule.minor, minor),
      );
      return {
        path,
        number: `${type === "b" ? "block" : "char"}/${major}:${minor}`,
        access: rules.map(({ access }) => access).join(""),
        ...{ uid: uid ?? undefined, gid: gid ?? undefined, mode: fileMode ?? undefined },
      };
    });
    return {
      ...named(status),
      pid: parsed.output.pid,
      nodes,
      isPrivileged: allowed.some(({ major, access }) => isAny(major) && /[rw]/.test(access ?? "")),
      hasUserNamespace: namespaces.some(({ type }) => type === "user"),
    };
  }

  async stop(containerId: string, graceSeconds: number): Promise<void> {
    const timeoutMs = graceSeconds * 1000 + 10_000;
    await this.ask((runtime) => runtime.stopContainer({ containerId, timeout: BigInt(graceSeconds) }, { timeoutMs }));
  }

  private async ask<T>(call: (runtime: Client<typeof RuntimeService>) => Promise<T>): Promise<T> {
    for (const socket of this.sockets) {
      const channel = await openChannel(socket).catch(() => undefined);
      if (!channel) continue;
      try {
        return await call(createClient(RuntimeService, channel.transport));
      } catch (error) {
        throw cannot("ask the container runtime", ConnectError.from(error).rawMessage);
      } finally {
        channel.close();
      }
    }
    throw new Error("no container runtime answers; is kubelet.runtimeSocket right?");
  }
}

function named({ id, labels }: { id: string; labels: Record<string, string> }): Container {
  const [podUid = "", namespace = "", pod = "", container = ""] = Object.values(LABELS).map((label) => labels[label]);
  return { id, podUid, namespace, pod, container };
}
