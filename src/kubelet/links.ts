import { readlinkSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Device, DeviceNode } from "../model/device.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, replaceFile, unlessMissing } from "../runtime/files.ts";

/**
 * One resource's links to nodes that the kernel may renumber. Kubelet replays an old Allocate reply whenever it starts
 * a container again, so that reply names a link, and the link follows the hardware.
 */
export class Links {
  constructor(private readonly directory: string) {}

  hostPathOf({ link, hostPath }: DeviceNode): string {
    return link === undefined ? hostPath : join(this.directory, encodeURIComponent(link));
  }

  /**
   * Makes the links match the devices. That of a device that is gone is removed: its old node may be another's by now.
   * A device whose link cannot be made comes back unhealthy.
   */
  update(devices: readonly Device[]): Device[] {
    const stale = new Set(listDirectory(this.directory).map((name) => join(this.directory, name)));
    const updated = devices.map((device) => {
      try {
        for (const node of device.nodes) {
          if (node.link === undefined) continue;
          const path = this.hostPathOf(node);
          if (unlessMissing(() => readlinkSync(path)) !== node.hostPath) {
            replaceFile(path, (temporary) => symlinkSync(node.hostPath, temporary));
          }
          stale.delete(path);
        }
        return device;
      } catch (error) {
        return { ...device, unhealthyReason: cannot(`keep its link in ${this.directory}`, error).message };
      }
    });
    for (const path of stale) removeFile(path);
    return updated;
  }

  remove(): void {
    try {
      rmSync(this.directory, { recursive: true, force: true });
    } catch {
      // No new container can be given them, so links that stay do no harm worth failing a reload for.
    }
  }
}
