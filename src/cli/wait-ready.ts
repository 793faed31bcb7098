import { readText } from "../runtime/files.ts";
import { mainPid, readySocketOf } from "../runtime/systemd.ts";
import { isServed } from "../runtime/unix-socket.ts";
import type { ExitStatus } from "./output.ts";

const POLL_MS = 10;

/** Runs as ExecStartPost=, so the unit's TimeoutStartSec= bounds the wait. */
export async function waitReady(): Promise<ExitStatus> {
  const pid = mainPid();
  while (!(await isServed(readySocketOf(pid)))) {
    if (readText(`/proc/${pid}/stat`) === undefined) throw new Error(`process ${pid} exited before it was ready`);
    await Bun.sleep(POLL_MS);
  }
  return 0;
}
