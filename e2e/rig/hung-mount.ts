import { closeSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import type { Cluster } from "./cluster.ts";

const RIG = join(import.meta.dir, "rig");

export interface HungMount extends AsyncDisposable {
  /** Uncovers the directory, and fails the calls that hang on it. A second call does nothing. */
  abort(): Promise<void>;
}

/**
 * Covers a directory in the cluster with a FUSE file system that never answers, as a dead NFS server leaves one. It
 * lasts no longer than this process, which must not itself touch the path until `abort`.
 */
export async function hangMount(cluster: Cluster, inside: string): Promise<HungMount> {
  mkdirSync(cluster.path(inside), { recursive: true });
  const device = openSync("/dev/fuse", "r+");
  const options = "fd=0,rootmode=40000,user_id=0,group_id=0,allow_other";
  const mount = ["mount", "--internal-only", "--no-canonicalize", "-t", "fuse", "-o", options, "hung", inside];
  const child = Bun.spawn([RIG, "exec", ...mount], { stdin: device, stderr: "pipe" });
  if ((await child.exited) !== 0) {
    closeSync(device);
    throw new Error(`cannot mount ${inside}: ${await child.stderr.text()}`);
  }
  let aborted: Promise<void> | undefined;
  const unmount = async (): Promise<void> => {
    await cluster.run("umount", "--lazy", "--no-canonicalize", inside).finally(() => closeSync(device));
  };
  const abort = (): Promise<void> => (aborted ??= unmount());
  return { abort, [Symbol.asyncDispose]: abort };
}
