import { mkdirSync } from "node:fs";
import type { Socket } from "node:net";
import { basename, join } from "node:path";
import { cannot } from "./errors.ts";
import { listDirectory } from "./files.ts";
import { isZombie } from "./proc.ts";
import { isServed, type Listener, listen, removeIfDead } from "./unix-socket.ts";

/**
 * An agent's control socket, which answers `status` and `reload`. Other agents also connect to it to check that this
 * one's locks are still valid: the kernel closes it when the process dies, and Bun has no flock.
 */
export class AgentSocket {
  /** The process ID, and a random part because PIDs are reused. */
  readonly id = `${process.pid}-${crypto.randomUUID().slice(0, 6)}`;
  private listener?: Listener;

  constructor(readonly runtimeDirectory: string) {}

  /** Starts listening, or puts back a socket that was deleted. */
  async listen(onConnection: (socket: Socket) => void): Promise<void> {
    if (this.listener?.isReachable()) return;
    this.close();
    const directory = agentsDirectory(this.runtimeDirectory);
    try {
      mkdirSync(directory, { recursive: true, mode: 0o700 });
    } catch (error) {
      throw cannot(`create ${directory}`, error);
    }
    await Promise.all(listDirectory(directory).map((name) => removeIfDead(join(directory, name))));
    this.listener = await listen(join(directory, `${this.id}.sock`), onConnection);
  }

  async isAlive(agentId: string): Promise<boolean> {
    if (isZombie(processIdOf(agentId))) return false;
    return isServed(join(agentsDirectory(this.runtimeDirectory), `${agentId}.sock`));
  }

  close(): void {
    this.listener?.close();
    this.listener = undefined;
  }
}

/** The sockets of the agents that run, or ran, on this node. */
export function agentSockets(runtimeDirectory: string): string[] {
  const directory = agentsDirectory(runtimeDirectory);
  return listDirectory(directory)
    .filter((name) => !name.startsWith("."))
    .map((name) => join(directory, name));
}

export function processIdOf(agentIdOrSocket: string): number {
  return Number.parseInt(basename(agentIdOrSocket), 10);
}

function agentsDirectory(runtimeDirectory: string): string {
  return join(runtimeDirectory, "agents");
}
