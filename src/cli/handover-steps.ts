// The commands that systemd runs as ExecReload= during a handover. See systemd/handover.conf.

import { writeAtomically } from "../runtime/files.ts";
import { readProc } from "../runtime/proc.ts";
import { mainPid, readySocketOf } from "../runtime/systemd.ts";
import { isServed } from "../runtime/unix-socket.ts";
import type { ExitStatus } from "./output.ts";

const POLL_MS = 10;
/** Longer than the successor waits for its scans, so that it can name the resource at fault. */
const READY_LIMIT_MS = 30_000;
/** As TimeoutStopSec= in the unit. */
const STOP_LIMIT_MS = 5000;

/** Starts the new agent, and exits once that is ready. The agent then becomes a child of systemd. */
export async function startSuccessor(pidFile: string, command: string[]): Promise<ExitStatus> {
  const predecessor = mainPid();
  const { MAINPID: _, ...inherited } = process.env;
  const env = { ...inherited, DEVPLUGD_PREDECESSOR: String(predecessor), DEVPLUGD_READY_SOCKET: "1" };
  const successor = Bun.spawn(command, { env, detached: true, stdout: "inherit", stderr: "inherit" });
  try {
    const deadline = performance.now() + READY_LIMIT_MS;
    while (!(await isServed(readySocketOf(successor.pid)))) {
      const end = successor.signalCode ?? successor.exitCode;
      if (end !== null) throw new Error(`the new agent exited (${end}) before it was ready`);
      if (performance.now() >= deadline) throw new Error(`the new agent was not ready in ${READY_LIMIT_MS / 1000} s`);
      await Bun.sleep(POLL_MS);
    }
    writeAtomically(pidFile, `${successor.pid}\n`);
  } catch (error) {
    successor.kill("SIGKILL");
    throw error;
  }
  return 0;
}

/** Ends the old agent, and waits until systemd has reaped it. The commands that follow then get the new MAINPID. */
export async function stopPredecessor(): Promise<ExitStatus> {
  const pid = mainPid();
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    process.kill(pid, signal);
    for (const deadline = performance.now() + STOP_LIMIT_MS; performance.now() < deadline; ) {
      await Bun.sleep(POLL_MS);
      if (readProc(`/proc/${pid}/stat`) === "") return 0;
    }
  }
  throw new Error(`process ${pid} has not exited; one of its threads hangs in the kernel`);
}
