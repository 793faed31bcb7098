import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { cannot } from "../../runtime/errors.ts";
import { stat } from "../../runtime/files.ts";
import { selfCommand } from "../../runtime/self.ts";
import type { WorkerMessage } from "./worker.ts";

const LIBRARY = "libnvidia-ml.so.1";
const LIBRARY_DIRECTORIES = ["usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib"];
const MAX_OUTPUT_BYTES = 16 * 1024 * 1024;

export interface ToolOptions {
  readonly driverRoot: string;
  /** Kills the program. The call still ends only once it has gone, so that stuck ones cannot pile up. */
  readonly signal: AbortSignal;
}

export interface ToolResult {
  readonly output: string;
  /** Present where it failed. */
  readonly error?: Error;
}

/** A bare name is left to the system's loader. */
function findLibrary(driverRoot: string): string {
  const places = driverRoot === "/" ? [] : LIBRARY_DIRECTORIES.map((directory) => join(driverRoot, directory, LIBRARY));
  return places.find((path) => stat(path)) ?? LIBRARY;
}

export function findTool(name: string, likelyDirectory: string): string | undefined {
  return Bun.which(name, { PATH: `${likelyDirectory}:${process.env.PATH ?? "/usr/bin"}` }) ?? undefined;
}

/** Runs one of NVIDIA's programs. Unlike others they hang with their driver, and a failed run's output is of use. */
export async function runTool(tool: string, args: readonly string[], options: ToolOptions): Promise<ToolResult> {
  const library = findLibrary(options.driverRoot);
  const child = Bun.spawn([tool, ...args], {
    env: { ...process.env, ...(library !== LIBRARY && { LD_LIBRARY_PATH: dirname(library) }) },
    stderr: "pipe",
    signal: options.signal,
    killSignal: "SIGKILL",
    maxBuffer: MAX_OUTPUT_BYTES,
  });
  const [status, output, errors] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  if (status === 0) return { output };
  const lastWords = (errors.trim() || output.trim()).split("\n").at(-1)?.slice(0, 300);
  return { output, error: cannot(`run ${basename(tool)}`, child.signalCode ?? (lastWords || `status ${status}`)) };
}

/** What an NVML worker says. A worker never ends of its own accord, so its end is an error. */
export async function* workerMessages(intervalMs: number, options: ToolOptions): AsyncGenerator<WorkerMessage> {
  // The agent saves memory by running without the JIT, which bun:ffi needs.
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^BUN_(JSC|GC)_/.test(name)));
  const child = Bun.spawn(selfCommand("nvml-worker", findLibrary(options.driverRoot), String(intervalMs)), {
    env,
    stderr: "ignore",
    signal: options.signal,
    killSignal: "SIGKILL",
  });
  try {
    for await (const line of createInterface({ input: Readable.from(child.stdout) })) {
      // The library may print too.
      if (line.startsWith('{"')) yield JSON.parse(line);
    }
    await child.exited;
    throw new Error(`the NVML worker ended with ${child.signalCode ?? `status ${child.exitCode}`}`);
  } finally {
    child.kill("SIGKILL");
    await child.exited;
  }
}
