import { mkdirSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { shortHash } from "../model/names.ts";
import { type AgentSocket, processIdOf } from "../runtime/agent-socket.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, unlessMissing } from "../runtime/files.ts";
import { removeIfDead } from "../runtime/unix-socket.ts";

/** How long to wait for a previous agent that is shutting down. */
const HANDOVER_MS = 1000;
const HANDOVER_POLL_MS = 10;

/**
 * Node-wide locks on resource names. A lock is a symlink named `<resource hash>.<agent>`, valid while that agent runs.
 * It points at the resource's socket, so that a crashed agent's sockets can be told from other plugins'.
 */
export class Locks {
  private readonly directory: string;

  constructor(private readonly agentSocket: AgentSocket) {
    this.directory = join(agentSocket.runtimeDirectory, "claims"); // The name is shared with older releases. It is unrelated to DRA.
  }

  /** Writes the lock before looking for others, so two agents may both fail but never both succeed. */
  async take(resource: string, socketPath: string): Promise<() => void> {
    const lock = join(this.directory, `${shortHash(resource)}.${this.agentSocket.id}`);
    const release = (): void => removeFile(lock);
    try {
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      release();
      symlinkSync(socketPath, lock);
    } catch (error) {
      throw cannot(`write a lock in ${this.directory}`, error);
    }
    const conflict = await this.lockedByOtherAgent(resource);
    if (conflict === undefined) return release;
    release();
    throw new Error(conflict);
  }

  /** Returns an error message if another running agent has locked the resource. */
  async lockedByOtherAgent(resource: string): Promise<string | undefined> {
    for (const { agent } of this.othersLocks(shortHash(resource))) {
      if (await this.agentSocket.isAlive(agent))
        return `already served by another devplugd (pid ${processIdOf(agent)})`;
    }
    return undefined;
  }

  /** Throws if other agents serve all of these resources, which means that the agent was started twice. */
  async refuseIfAllTaken(resources: readonly string[]): Promise<void> {
    for (let waitedMs = 0; resources.length > 0; waitedMs += HANDOVER_POLL_MS) {
      const conflicts: string[] = [];
      for (const name of resources) {
        const conflict = await this.lockedByOtherAgent(name);
        if (conflict === undefined) return;
        conflicts.push(`${name} is ${conflict}`);
      }
      if (waitedMs >= HANDOVER_MS) throw new Error(`${conflicts.join("\n")}\nStop that one first.`);
      await Bun.sleep(HANDOVER_POLL_MS);
    }
  }

  /** Removes the locks of dead agents, and their sockets unless another process listens on them. */
  async sweep(): Promise<void> {
    const byAgent = Map.groupBy(this.othersLocks(""), ({ agent }) => agent);
    for (const [agent, locks] of byAgent) {
      if (await this.agentSocket.isAlive(agent)) continue;
      await Promise.all(
        locks.map(async ({ path }) => {
          const socket = unlessMissing(() => readlinkSync(path));
          if (socket) await removeIfDead(socket);
          removeFile(path);
        }),
      );
    }
  }

  private othersLocks(prefix: string): { agent: string; path: string }[] {
    return listDirectory(this.directory)
      .filter((name) => name.startsWith(prefix) && !name.endsWith(`.${this.agentSocket.id}`))
      .map((name) => ({ agent: name.slice(name.indexOf(".") + 1), path: join(this.directory, name) }));
  }
}
