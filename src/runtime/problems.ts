import type { Log } from "./log.ts";

export interface Problem {
  /** Absent where the problem is the whole agent's. */
  readonly resource?: string;
  readonly topic: string;
  readonly message: string;
}

/** What is wrong right now. Each problem is logged when it first appears, however often it recurs. */
export class Problems {
  private readonly current = new Map<string, readonly Problem[]>();

  constructor(private readonly log: Log) {}

  /** Replaces what is known under a topic; no messages means that all is well. */
  set(topic: string, resource: string | undefined, messages: readonly string[]): void {
    const key = `${topic} ${resource ?? ""}`;
    const known = new Set(this.current.get(key)?.map((problem) => problem.message));
    for (const message of messages) if (!known.has(message)) this.log("warn", message, { resource });
    const problems = messages.map((message) => ({ resource, topic, message }));
    if (problems.length > 0) this.current.set(key, problems);
    else this.current.delete(key);
  }

  list(): Problem[] {
    return [...this.current.values()].flat();
  }
}
