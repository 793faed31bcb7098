import { ptr } from "bun:ffi";
import { constants, lchownSync, lstatSync, readFileSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { basename } from "node:path";
import type { Owner } from "../../model/device.ts";
import { cannot, errorCode } from "../../runtime/errors.ts";
import { syscall } from "../../runtime/syscalls.ts";
import { isNode, numberOf } from "../../sources/device-node.ts";
import { parseNumber } from "./device-number.ts";
import { Directory } from "./directory.ts";

/**
 * A container's file system, every path of which the container controls. No link is followed, and only what is
 * the container's alone is written to: its root, and a tmpfs that the host has not mounted.
 */
export class ContainerRoot implements Disposable {
  private readonly root: Directory;

  /** `process` is the directory in /proc of a process in the container's mount namespace. */
  constructor(
    private readonly process: Directory,
    root = process.at("root"),
  ) {
    this.root = Directory.open(root);
  }

  /** Leaves whatever is at `path` already. */
  putSymlink(path: string, target: string): void {
    try {
      using directory = this.parentOf(path, true);
      if (directory) symlinkSync(target, directory.at(basename(path)));
    } catch (error) {
      if (errorCode(error) !== "EEXIST") throw cannot(`make the link ${path} in the container`, error);
    }
  }

  /** Does nothing where the path lies in a mount from the host, whose nodes are the host's to keep. */
  putNode(path: string, number: string, { uid = 0, gid = 0, mode = 0o660 }: Owner): void {
    try {
      using directory = this.parentOf(path, true);
      if (!directory || numberAt(directory.at(basename(path))) === number) return;
      const temporary = `.devplugd-${crypto.randomUUID()}`;
      const { isBlock, major, minor } = parseNumber(number);
      const type = isBlock ? constants.S_IFBLK : constants.S_IFCHR;
      const device = (minor & 0xff) + major * 2 ** 8 + (minor >> 8) * 2 ** 20;
      // The mode is set here, with a umask of 0, because chmod would follow a link that has taken the node's place.
      const name = Buffer.from(`${temporary}\0`);
      syscall("mknodat", directory.descriptor, ptr(name), type | (mode & 0o777), device);
      try {
        lchownSync(directory.at(temporary), uid, gid);
        renameSync(directory.at(temporary), directory.at(basename(path)));
      } finally {
        rmSync(directory.at(temporary), { force: true });
      }
    } catch (error) {
      throw cannot(`make ${path} in the container`, error);
    }
  }

  /** Removes the node at `path`, if it has this number. */
  removeNode(path: string, number: string): void {
    try {
      using directory = this.parentOf(path, false);
      if (directory && numberAt(directory.at(basename(path))) === number) rmSync(directory.at(basename(path)));
    } catch (error) {
      if (!["ENOENT", "ENOTDIR", "ELOOP"].includes(errorCode(error) ?? ""))
        throw cannot(`remove ${path} in the container`, error);
    }
  }

  [Symbol.dispose](): void {
    this.root[Symbol.dispose]();
  }

  /** Undefined if the way leads into a mount that is shared with the host. */
  private parentOf(path: string, create: boolean): Directory | undefined {
    let directory = this.root.enter(".");
    for (const name of path.split("/").slice(1, -1)) {
      using parent = directory;
      const mayCreate = create && this.isOwn(parent);
      if (create && !mayCreate && !lstatSync(parent.at(name), { throwIfNoEntry: false })) return undefined;
      directory = parent.enter(name, mayCreate);
    }
    if (this.isOwn(directory)) return directory;
    directory[Symbol.dispose]();
    return undefined;
  }

  private isOwn({ mountId }: Directory): boolean {
    if (mountId === undefined) throw new Error("this kernel does not tell which mount a directory is in");
    if (mountId === this.root.mountId) return true;
    const mount = mountsIn(this.process.at("mountinfo")).find(({ id }) => id === mountId);
    if (mount?.type !== "tmpfs") return false;
    // A hook sees the container's own mount beside those of the host.
    return !mountsIn("/proc/self/mountinfo").some(({ id, device }) => device === mount.device && id !== mountId);
  }
}

function mountsIn(mountinfo: string): { id?: string; device?: string; type?: string }[] {
  const lines = readFileSync(mountinfo, "utf8").matchAll(/^(\d+) \d+ (\S+) .*? - (\S+)/gm);
  return Array.from(lines, ([, id, device, type]) => ({ id, device, type }));
}

function numberAt(path: string): string | undefined {
  const stats = lstatSync(path, { throwIfNoEntry: false });
  return stats && isNode(stats) ? numberOf(stats) : undefined;
}
