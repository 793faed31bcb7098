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
   * Makes the links match the devices. A missing device's link is removed, since its old node may now be another
   * device's. A device whose link cannot be written is returned as unhealthy.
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
      // Leftover links are given to no new container, so this is not worth failing a reload for.
    }
  }
}
