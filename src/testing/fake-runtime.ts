import { statSync } from "node:fs";
import { createInterface } from "node:readline";
import { ContainerState, RuntimeService } from "../rpc/gen/cri/v1_pb.ts";
import { listen } from "../runtime/unix-socket.ts";
import { numberOf } from "../sources/device-node.ts";
import { handle, serve } from "../standin/grpc.ts";
import { afterTest } from "./fixtures.ts";

/** A container runtime and a repair helper for a TestNode. A container is only its table of nodes. */
export class FakeRuntime {
  name = "containerd";
  config = { containerd: {}, enableCDI: false };
  /** By pod name. `nodes` maps container paths to device numbers. */
  containers = new Map();
  /** The numbers of each quick fence. */
  fenced = [];
  inspections = 0;
  isDown = false;
  helperError;
  helperSocket;

  static async start(node) {
    const runtime = new FakeRuntime(node);
    const { containers } = runtime;
    const byId = (id) => containers.values().find((one) => one.id === id);
    const server = await serve(node.kubelet.settings.runtimeSocket, (server) => {
      const { version, status, listContainers, containerStatus } = RuntimeService.method;
      handle(server, version, async () => ({ runtimeName: runtime.name }));
      handle(server, status, async () => ({ info: { config: JSON.stringify(runtime.config) } }));
      handle(server, listContainers, async ({ filter }) => ({
        containers: [...(runtime.isDown ? await Promise.reject(new Error("down")) : containers.values())].filter(
          ({ labels }) => Object.entries(filter.labelSelector).every(([key, value]) => labels[key] === value),
        ),
      }));
      handle(server, containerStatus, async ({ containerId }) => {
        runtime.inspections++;
        const { id, labels, devices } = byId(containerId);
        const info = JSON.stringify({ pid: 1, runtimeSpec: { linux: { devices, resources: {} } } });
        return { status: { id, labels, state: ContainerState.CONTAINER_RUNNING }, info: { info } };
      });
    });
    const helper = await listen(runtime.helperSocket, (socket) =>
      createInterface(socket.on("error", () => {})).on("line", (line) => {
        const { containerId, nodes, fence } = JSON.parse(line);
        const error = runtime.helperError;
        if (fence) runtime.fenced.push(...fence);
        else if (!error)
          byId(containerId).nodes = Object.fromEntries(nodes.map((one) => [one.containerPath, one.number]));
        socket.write(`${JSON.stringify({ isFenced: !error, error })}\n`);
      }),
    );
    afterTest(() => {
      server.forceShutdown();
      helper.close();
    });
    return runtime;
  }

  constructor(private readonly node) {
    this.helperSocket = node.path("repair.sock");
  }

  /** Admits a pod, and starts its container with the nodes that the reply leads to now. */
  async run(pod, resource, count = 1) {
    const { reply, ids } = await this.node.kubelet.admit(pod, resource, count);
    const numbers = reply.devices.map(({ containerPath, hostPath }) => [containerPath, numberOf(statSync(hostPath))]);
    const devices = numbers.map(([path, number]) => {
      const [major, minor] = number.match(/\d+/g).map(Number);
      return { path, type: "c", major, minor };
    });
    const labels = {
      "io.kubernetes.pod.uid": pod,
      "io.kubernetes.pod.namespace": "default",
      "io.kubernetes.pod.name": pod,
      "io.kubernetes.container.name": "main",
    };
    const id = Bun.CryptoHasher.hash("sha256", pod, "hex");
    this.containers.set(pod, { id, labels, devices, nodes: Object.fromEntries(numbers) });
    return { reply, ids };
  }
}
