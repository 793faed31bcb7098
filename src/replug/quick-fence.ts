import type { ContainerDetails } from "../kubelet/container-runtime.ts";
import { stat } from "../runtime/async-files.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import type { GrantedNode } from "./grant.ts";
import type { HelperClient } from "./helper-client.ts";

interface Guarded {
  readonly container: ContainerDetails;
  readonly nodes: readonly GrantedNode[];
}

/**
 * Denies a holder's containers a number as soon as its node has gone or been made anew. It races with the next device
 * to be plugged in, so it asks neither the runtime nor sysfs, where a USB device's files hang while its hub is busy.
 */
export class QuickFence {
  /** By host path, the node that was last found to be the holder's. */
  private inodes = new Map<string, number>();
  /** By pod and container name. */
  private readonly containers = new Map<string, Guarded>();
  /** Settles when the last check has. */
  checked: Promise<void> = Promise.resolve();

  constructor(
    private readonly helper: Pick<HelperClient, "ask">,
    private readonly listener: Record<"before" | "after", (containerId: string) => void>,
  ) {}

  setInodes(inodes: Map<string, number>): void {
    this.inodes = inodes;
  }

  /** A privileged container may open every device anyway, and nothing would lift a fence in it. */
  guard(name: string, container: ContainerDetails | undefined, nodes: readonly GrantedNode[]): void {
    if (container && !container.isPrivileged) this.containers.set(name, { container, nodes });
    else this.containers.delete(name);
  }

  containerOf(name: string): ContainerDetails | undefined {
    return this.containers.get(name)?.container;
  }

  check(): void {
    this.checked = this.fenceChanged();
  }

  private readonly fenceChanged: () => Promise<void> = sharedCall(async () => {
    const changed = new Set<string>();
    for (const [path, inode] of this.inodes) {
      const now = await stat(path).catch(() => ({ ino: inode }));
      if (now?.ino !== inode && this.inodes.get(path) === inode) changed.add(path);
    }
    for (const path of changed) this.inodes.delete(path);
    for (const { container, nodes } of this.containers.values()) {
      const fence = nodes.flatMap(({ hostPath, number }) => (changed.has(hostPath) ? number : []));
      if (fence.length === 0) continue;
      this.listener.before(container.id);
      await this.helper.ask({ version: 1, containerId: container.id, pid: container.pid, fence });
      this.listener.after(container.id);
    }
  });
}
