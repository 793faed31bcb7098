import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Device, DeviceNode } from "../model/device.ts";
import { shortHash } from "../model/names.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, replaceFile } from "../runtime/files.ts";
import { tryReadlink } from "../runtime/resolver.ts";

/**
 * One resource's links to nodes that the kernel may renumber. Kubelet replays an old Allocate reply whenever it starts
 * a container again, so that reply names a link, and the link follows the hardware.
 *
 * Each is a chain of two. The link in the state directory has a lasting path and never changes. It points to one in the
 * runtime directory, which points to the node. So a replug is followed even if the disk is read-only or full, and after
 * a reboot no link leads to a node until the device has been found again.
 */
export class Links {
  private readonly runtimeLinks: string;

  constructor(
    private readonly directory: string,
    runtimeDirectory: string,
  ) {
    this.runtimeLinks = join(runtimeDirectory, "links", shortHash(directory));
  }

  hostPathOf({ link, hostPath }: DeviceNode): string {
    return link === undefined ? hostPath : join(this.directory, encodeURIComponent(link));
  }

  /**
   * Makes the links match the devices. A missing device's link is removed, since its old node may now be another
   * device's. A device whose link cannot be written is returned as unhealthy.
   */
  update(devices: readonly Device[]): Device[] {
    const stale = new Set(listDirectory(this.runtimeLinks));
    const current = new Set<string>();
    const updated = devices.map((device) => {
      try {
        for (const { link, hostPath } of device.nodes) {
          if (link === undefined) continue;
          const name = encodeURIComponent(link);
          current.add(name);
          point(join(this.runtimeLinks, name), hostPath);
          stale.delete(name);
          this.pointLastingLink(name, hostPath);
        }
        return device;
      } catch (error) {
        return { ...device, unhealthyReason: cannot(`keep its link in ${this.directory}`, error).message };
      }
    });
    for (const name of stale) removeFile(join(this.runtimeLinks, name));
    try {
      for (const name of new Set(listDirectory(this.directory)).difference(current))
        removeFile(join(this.directory, name));
    } catch {
      // Such a link leads nowhere now, so it may stay until the state directory can be written.
    }
    return updated;
  }

  /** Leftover links are given to no new container, so an error here is not worth failing a reload for. */
  remove(): void {
    for (const directory of [this.runtimeLinks, this.directory]) {
      try {
        rmSync(directory, { recursive: true, force: true });
      } catch {}
    }
  }

  /** Release 0.2.0 linked straight to the node. If such a link cannot be replaced, it serves for as long as it is right. */
  private pointLastingLink(name: string, node: string): void {
    const path = join(this.directory, name);
    try {
      point(path, join(this.runtimeLinks, name));
    } catch (error) {
      if (tryReadlink(path) === node) return;
      // On a full disk, a wrong link can still be removed.
      removeFile(path);
      throw error;
    }
  }
}

function point(link: string, target: string): void {
  if (tryReadlink(link) !== target) replaceFile(link, (temporary) => symlinkSync(target, temporary));
}
