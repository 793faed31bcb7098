import { TestNode } from "../node.ts";
import { plainReply } from "../plain-reply.ts";
import { GPU, GpuHost } from "./gpu-host.ts";

/** A test node with kubelet up, whose NVIDIA resources look at a GpuHost. */
export class GpuNode extends TestNode {
  host = new GpuHost(this.path("driver"));

  /** `defaults` go under every resource's `nvidia:`. */
  static async start(defaults = {}) {
    const node = Object.assign(new GpuNode(), { defaults });
    await node.kubelet.start();
    return node;
  }

  /** With that many GPUs, or those GPUs, in nvidia-smi. */
  static async withSmi(gpus) {
    const node = await GpuNode.start({ discovery: "nvidia-smi" });
    node.host.installSmi(Array.isArray(gpus) ? gpus : Array(gpus).fill({}));
    return node;
  }

  serve(...resources) {
    return this.startAgent(
      resources.map((resource) =>
        resource.paths
          ? resource
          : { name: GPU, ...resource, nvidia: { ...this.host.settings, ...this.defaults, ...resource.nvidia } },
      ),
    );
  }

  async reply(ids, resource = GPU) {
    return plainReply(await this.kubelet.allocate(resource, ids));
  }
}
