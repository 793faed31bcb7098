import { agentSockets, processIdOf } from "./agent-socket.ts";
import { lstat } from "./files.ts";
import { isRunning } from "./proc.ts";

/** The poll runs only during a handover, when each millisecond of it is one without devices. */
const POLL_MS = 1;

/** The running agent that this process was started to replace. */
export class Predecessor {
  /** Resolves once it has released its resources, or has died. */
  readonly gone: Promise<void>;
  isGone = false;

  constructor(
    readonly pid: number,
    runtimeDirectory: string,
  ) {
    this.gone = this.untilGone(agentSockets(runtimeDirectory).filter((path) => processIdOf(path) === pid));
  }

  /** An agent removes its socket last. One that uses another runtime directory is gone only when it has exited. */
  private async untilGone(sockets: readonly string[]): Promise<void> {
    while (isRunning(this.pid) && (sockets.length === 0 || sockets.some((path) => lstat(path))))
      await Bun.sleep(POLL_MS);
    this.isGone = true;
  }
}
