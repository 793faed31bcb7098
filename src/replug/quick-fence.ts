import type { ContainerDetails } from "../kubelet/container-runtime.ts";
import { stat } from "../runtime/async-files.ts";
import type { Notice } from "../runtime/file-watcher.ts";
import { sharedCall } from "../runtime/shared-call.ts";
import type { Grant, GrantedNode } from "./grant.ts";
import type { HelperClient } from "./helper-client.ts";

/**
 * Denies a holder's containers a number as soon as its node has gone or been made anew. It races with the next device
 * to be plugged in, so it asks neither the runtime nor sysfs, where a USB device's files hang while its hub is busy.
 * All that it needs is stored in the grant, so that an agent which has just started is as quick.
 */
export class QuickFence {
  /** Settles when the last check has. */
  checked: Promise<void> = Promise.resolve();

  constructor(
    private readonly grant: Grant,
    private readonly helper: Pick<HelperClient, "ask">,
    private readonly listener: Record<"before" | "after", (containerId: string) => void>,
  ) {}

  /** Watches the nodes on record, and checks them. */
  async watch(notice: Notice): Promise<void> {
    await Promise.all(Object.keys(this.grant.inodes).map((path) => notice.path(path)));
    await this.check();
  }

  /** Fences off the nodes that are dropped from the record first, since their event may not have come yet. */
  async setInodes(inodes: Grant["inodes"]): Promise<void> {
    if (Object.entries(this.grant.inodes).some(([path, inode]) => inodes[path] !== inode)) await this.check();
    this.grant.inodes = { ...inodes };
  }

  /** A privileged container may open every device anyway, and nothing would lift a fence in it. */
  guard(name: string, container: ContainerDetails | undefined, nodes: readonly GrantedNode[]): void {
    const { guarded } = this.grant;
    const numbers = nodes.map(({ hostPath, number }) => ({ hostPath, number }));
    if (container && !container.isPrivileged) guarded[name] = { id: container.id, pid: container.pid, numbers };
    else delete guarded[name];
  }

  check(): Promise<void> {
    if (this.grant.onReplug !== "none") this.checked = this.fenceChanged();
    return this.checked;
  }

  private readonly fenceChanged: () => Promise<void> = sharedCall(async () => {
    const { grant } = this;
    const changed = new Map<string, number>();
    for (const [path, inode] of Object.entries(grant.inodes)) {
      const now = await stat(path).catch(() => ({ ino: inode }));
      if (now?.ino !== inode && grant.inodes[path] === inode) changed.set(path, inode);
    }
    for (const { id, pid, numbers } of Object.values(grant.guarded)) {
      const fence = numbers.flatMap(({ hostPath, number }) => (changed.has(hostPath) ? number : []));
      if (fence.length === 0) continue;
      this.listener.before(id);
      await this.helper.ask({ version: 1, containerId: id, pid, fence });
      this.listener.after(id);
    }
    // Only now, so that the next agent finishes the work if this one ends in the middle of it.
    for (const [path, inode] of changed) if (grant.inodes[path] === inode) delete grant.inodes[path];
  });
}
