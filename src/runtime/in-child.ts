// A thread that waits behind another process's call on a dead mount cannot be killed, so its process never finishes
// exiting. A command that may meet such a mount therefore works in a child, and the parent exits in its place.

import { closeSync, readdirSync, readlinkSync } from "node:fs";
import { unlessMissing } from "./files.ts";
import { selfCommand } from "./self.ts";
import { THREAD_POOL_SIZE } from "./thread-pool.ts";

export const IS_CHILD: boolean = process.env.DEVPLUGD_CHILD !== undefined;

/** Runs this program again with `args`, and returns the exit status as soon as the child reports it. */
export function runInChild(args: readonly string[]): Promise<number> {
  return new Promise((resolve) => {
    const env = { ...process.env, DEVPLUGD_CHILD: "1", UV_THREADPOOL_SIZE: String(THREAD_POOL_SIZE) };
    const child = Bun.spawn(selfCommand(...args), { env, stdio: ["inherit", "inherit", "inherit"], ipc: resolve });
    void child.exited.then(resolve);
  });
}

/** The child's part. It ends early if the parent is killed. */
export async function workAsChild(work: () => Promise<number>): Promise<number> {
  process.on("disconnect", () => process.exit(1));
  const status = await work();
  await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
  closeOutput();
  await new Promise((sent) => process.send?.(status, sent));
  return status;
}

/** Closes stdout, stderr and the runtime's copies of them, or a reader of a pipe would wait for the child's exit. */
function closeOutput(): void {
  const fileOf = (descriptor: string): string | undefined =>
    unlessMissing(() => readlinkSync(`/proc/self/fd/${descriptor}`));
  const outputs = ["1", "2"].map(fileOf);
  for (const descriptor of readdirSync("/proc/self/fd"))
    if (outputs.includes(fileOf(descriptor))) closeSync(Number(descriptor));
}
