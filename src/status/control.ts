import type { Socket } from "node:net";
import type { GpuUse } from "../model/gpu-use.ts";
import { agentSockets, processIdOf } from "../runtime/agent-socket.ts";
import { systemClock, within } from "../runtime/clock.ts";
import { hasNoFreeDescriptor, OUT_OF_DESCRIPTORS } from "../runtime/descriptors.ts";
import { cannot, errorCode, InputError, isMissing, messageOf } from "../runtime/errors.ts";
import { dial } from "../runtime/unix-socket.ts";
import type { AgentReport } from "./report.ts";

// The agent's socket takes a command on one line, answers in JSON and closes. Only its owner can open it.

const LIMIT_MS = 5000;
const MAX_COMMAND_LENGTH = 64;

export interface Commands {
  status(): Promise<AgentReport>;
  reload(): Promise<null>;
  /** What pods would miss if kubelet started now. */
  missing(): Promise<string[]>;
  /** Has it leave its Node and Akri's objects for good, and says whether it has. */
  leave(): Promise<boolean>;
  /** Has it follow `devplugd gpus` at once, and says how far it has got. */
  gpus(): Promise<GpuUse[]>;
}

type Reply<T> = { readonly result: T } | { readonly error: string; readonly badInput: boolean };

export function serveControlConnection(socket: Socket, commands: Commands): void {
  let received = "";
  socket.setTimeout(LIMIT_MS, () => socket.destroy());
  socket.on("error", () => socket.destroy());
  socket.on("data", async (chunk) => {
    if (received.includes("\n")) return;
    received += chunk.toString();
    if (received.length > MAX_COMMAND_LENGTH) socket.destroy();
    else if (received.includes("\n")) socket.end(JSON.stringify(await execute(received.trim(), commands)));
  });
}

async function execute(command: string, commands: Commands): Promise<Reply<unknown>> {
  try {
    if (!Object.hasOwn(commands, command)) throw new Error(`unknown command ${JSON.stringify(command)}`);
    return { result: await commands[command as keyof Commands]() };
  } catch (error) {
    return { error: messageOf(error), badInput: error instanceof InputError };
  }
}

/** Asks each running agent, or the one with this process ID. */
export async function askAgents<Command extends keyof Commands>(
  runtimeDirectory: string,
  command: Command,
  pid?: number,
): Promise<Awaited<ReturnType<Commands[Command]>>[]> {
  const results: Awaited<ReturnType<Commands[Command]>>[] = [];
  for (const path of findSockets(runtimeDirectory).filter((path) => pid === undefined || processIdOf(path) === pid)) {
    const reply = await ask<(typeof results)[number]>(path, command);
    if (reply && "error" in reply) throw reply.badInput ? new InputError(reply.error) : new Error(reply.error);
    if (reply) results.push(reply.result);
  }
  return results;
}

export function noAgent(runtimeDirectory: string): Error {
  return new Error(`no agent is running (none answers in ${runtimeDirectory}); see systemctl status devplugd`);
}

function findSockets(runtimeDirectory: string): string[] {
  try {
    return agentSockets(runtimeDirectory).sort();
  } catch (error) {
    if (errorCode(error) === "EACCES") throw new Error("only root can talk to the agent; run this with sudo");
    throw error;
  }
}

/** Sends one command. Resolves to undefined if the socket was left by a crashed agent. */
async function ask<T>(path: string, command: string): Promise<Reply<T> | undefined> {
  const socket = await dial(path).catch((error: unknown) => {
    if (isMissing(error) || errorCode(error) === "ECONNREFUSED") return undefined;
    throw cannot(`connect to ${path}`, error);
  });
  if (!socket) return undefined;
  try {
    const chunks: Buffer[] = [];
    const closed = new Promise((resolve) =>
      socket.on("data", (chunk: Buffer) => chunks.push(chunk)).on("close", resolve),
    );
    socket.write(`${command}\n`);
    await within(systemClock, LIMIT_MS, closed, () => {
      const pid = processIdOf(path);
      const cause = hasNoFreeDescriptor(pid) ? OUT_OF_DESCRIPTORS : "may be hung";
      throw new Error(`the agent with pid ${pid} does not answer; it ${cause}`);
    });
    return chunks.length > 0 ? JSON.parse(Buffer.concat(chunks).toString()) : undefined;
  } finally {
    socket.destroy();
  }
}
