import { mkdirSync, readlinkSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { shortHash } from "../model/names.ts";
import { cannot } from "../runtime/errors.ts";
import { listDirectory, removeFile, unlessMissing } from "../runtime/files.ts";
import { type Presence, processIdOf } from "../runtime/presence.ts";
import { removeIfDead } from "../runtime/unix-socket.ts";

/**
 * Node-wide locks on resource names. A claim is a link named `<resource hash>.<agent>`, which counts for as long as
 * that agent lives. It points at the resource's socket, which is how a crashed agent's sockets are told from others'.
 */
export class Claims {
  private readonly directory: string;

  constructor(private readonly presence: Presence) {
    this.directory = join(presence.runtimeDirectory, "claims");
  }

  /** Each contender writes its claim before it looks for others, so two may both yield but never both win. */
  async take(resource: string, socketPath: string): Promise<() => void> {
    const claim = join(this.directory, `${shortHash(resource)}.${this.presence.id}`);
    const release = (): void => removeFile(claim);
    try {
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      release();
      symlinkSync(socketPath, claim);
    } catch (error) {
      throw cannot(`write a lock in ${this.directory}`, error);
    }
    const conflict = await this.conflictOver(resource);
    if (conflict === undefined) return release;
    release();
    throw new Error(conflict);
  }

  /** Says so, if another live agent claims the resource. */
  async conflictOver(resource: string): Promise<string | undefined> {
    for (const { agent } of this.othersClaims(shortHash(resource))) {
      if (await this.presence.isAlive(agent)) return `already served by another devplugd (pid ${processIdOf(agent)})`;
    }
    return undefined;
  }

  /** Removes the claims of dead agents, and their sockets unless someone has taken those over. */
  async sweep(): Promise<void> {
    const byAgent = Map.groupBy(this.othersClaims(""), ({ agent }) => agent);
    for (const [agent, claims] of byAgent) {
      if (await this.presence.isAlive(agent)) continue;
      await Promise.all(
        claims.map(async ({ path }) => {
          const socket = unlessMissing(() => readlinkSync(path));
          if (socket) await removeIfDead(socket);
          removeFile(path);
        }),
      );
    }
  }

  private othersClaims(prefix: string): { agent: string; path: string }[] {
    return listDirectory(this.directory)
      .filter((name) => name.startsWith(prefix) && !name.endsWith(`.${this.presence.id}`))
      .map((name) => ({ agent: name.slice(name.indexOf(".") + 1), path: join(this.directory, name) }));
  }
}
