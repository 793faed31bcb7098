import { readlinkSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import type { Device, DeviceNode } from "../model/device.ts";
import { shortHash } from "../model/names.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, replaceFile } from "../runtime/files.ts";
import { LastingLinks } from "./lasting-links.ts";

/**
 * One resource's links to nodes that the kernel may renumber. Kubelet replays an old Allocate reply whenever it starts
 * a container again, so that reply names a link, and the link follows the hardware.
 *
 * Each is a chain of two. The link in the state directory has a lasting path and never changes. It points to one in the
 * runtime directory, which points to the node. So a replug is followed even if the disk is read-only, full or hung,
 * and after a reboot no link leads to a node until the device has been found again.
 */
export class Links {
  private readonly runtimeLinks: string;
  private readonly lasting: LastingLinks;

  /** `onChange` is called when `update` would give another result for the same devices. */
  constructor(
    private readonly directory: string,
    runtimeDirectory: string,
    onChange: () => void = () => {},
    clock: Clock = systemClock,
    heldDeviceIds: () => readonly string[] = () => [],
  ) {
    this.runtimeLinks = join(runtimeDirectory, "links", shortHash(directory));
    const isHeld = (name: string): boolean => heldDeviceIds().some((id) => name.startsWith(encodeURIComponent(id)));
    this.lasting = new LastingLinks(directory, this.runtimeLinks, clock, onChange, isHeld);
  }

  hostPathOf({ link, hostPath }: DeviceNode): string {
    return link === undefined ? hostPath : join(this.directory, encodeURIComponent(link));
  }

  /**
   * Makes the links in the runtime directory match the devices at once. A missing device's link is removed, since its
   * old node may now be another device's. A device whose link cannot be written is returned as unhealthy. Returns
   * undefined while a new link in the state directory is still being made.
   */
  update(devices: readonly Device[]): readonly Device[] | undefined {
    const nodes = new Map(devices.filter(hasLinks).flatMap(linksOf));
    const stale = new Set(listDirectory(this.runtimeLinks));
    const errors = new Map<string, string>();
    for (const [name, node] of nodes) {
      try {
        point(join(this.runtimeLinks, name), node);
        stale.delete(name);
      } catch (error) {
        errors.set(name, cannot(`keep its link in ${this.runtimeLinks}`, error).message);
      }
    }
    for (const name of stale) removeFile(join(this.runtimeLinks, name));
    if (!this.lasting.set(nodes)) return undefined;
    if (nodes.size === 0) return devices;
    return devices.map((device) => {
      const [unhealthyReason] = linksOf(device).flatMap(
        ([name]) => errors.get(name) ?? this.lasting.errorOf(name) ?? [],
      );
      return unhealthyReason ? { ...device, unhealthyReason } : device;
    });
  }

  /** Never rejects: leftover links are given to no new container, so an error is not worth failing a reload for. */
  remove(): Promise<void> {
    try {
      rmSync(this.runtimeLinks, { recursive: true, force: true });
    } catch {}
    return this.lasting.remove();
  }
}

function hasLinks({ nodes }: Device): boolean {
  return nodes.some(({ link }) => link !== undefined);
}

function linksOf({ nodes }: Device): [name: string, node: string][] {
  return nodes.flatMap(({ link, hostPath }) => (link === undefined ? [] : [[encodeURIComponent(link), hostPath]]));
}

function point(link: string, target: string): void {
  try {
    if (readlinkSync(link) === target) return;
  } catch {
    // It is missing, or is no link.
  }
  replaceFile(link, (temporary) => symlinkSync(target, temporary));
}
