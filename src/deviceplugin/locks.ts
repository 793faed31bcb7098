import { mkdirSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { shortHash } from "../model/names.ts";
import { type AgentSocket, processIdOf } from "../runtime/agent-socket.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, unlessMissing } from "../runtime/files.ts";
import { removeIfDead } from "../runtime/unix-socket.ts";

/** How long a predecessor that is on its way out is waited for. */
const HANDOVER_MS = 1000;
const HANDOVER_POLL_MS = 10;

/**
 * Node-wide locks on resource names. A lock is a link named `<resource hash>.<agent>`, which counts for as long as
 * that agent lives. It points at the resource's socket, which is how a crashed agent's sockets are told from others'.
 */
export class Locks {
  private readonly directory: string;

  constructor(private readonly presence: AgentSocket) {
    this.directory = join(presence.runtimeDirectory, "claims");
  }

  /** Each contender writes its lock before it looks for others, so two may both yield but never both win. */
  async take(resource: string, socketPath: string): Promise<() => void> {
    const lock = join(this.directory, `${shortHash(resource)}.${this.presence.id}`);
    const release = (): void => removeFile(lock);
    try {
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      release();
      symlinkSync(socketPath, lock);
    } catch (error) {
      throw cannot(`write a lock in ${this.directory}`, error);
    }
    const conflict = await this.conflictOver(resource);
    if (conflict === undefined) return release;
    release();
    throw new Error(conflict);
  }

  /** Says so, if another live agent has locked the resource. */
  async conflictOver(resource: string): Promise<string | undefined> {
    for (const { agent } of this.othersLocks(shortHash(resource))) {
      if (await this.presence.isAlive(agent)) return `already served by another devplugd (pid ${processIdOf(agent)})`;
    }
    return undefined;
  }

  /** An agent with nothing of its own to serve is a mistake. One that shares only some names serves the rest. */
  async refuseIfAllTaken(resources: readonly string[]): Promise<void> {
    for (let waitedMs = 0; resources.length > 0; waitedMs += HANDOVER_POLL_MS) {
      const conflicts: string[] = [];
      for (const name of resources) {
        const conflict = await this.conflictOver(name);
        if (conflict === undefined) return;
        conflicts.push(`${name} is ${conflict}`);
      }
      if (waitedMs >= HANDOVER_MS) throw new Error(`${conflicts.join("\n")}\nStop that one first.`);
      await Bun.sleep(HANDOVER_POLL_MS);
    }
  }

  /** Removes the locks of dead agents, and their sockets unless someone has taken those over. */
  async sweep(): Promise<void> {
    const byAgent = Map.groupBy(this.othersLocks(""), ({ agent }) => agent);
    for (const [agent, locks] of byAgent) {
      if (await this.presence.isAlive(agent)) continue;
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
      .filter((name) => name.startsWith(prefix) && !name.endsWith(`.${this.presence.id}`))
      .map((name) => ({ agent: name.slice(name.indexOf(".") + 1), path: join(this.directory, name) }));
  }
}
