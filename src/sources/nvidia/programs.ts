import { basename, dirname, join } from "node:path";
import { ensureAnswers, firstExisting, ignoreUnlessHung, stat } from "../../runtime/async-files.ts";
import type { Clock } from "../../runtime/clock.ts";
import { cannot } from "../../runtime/errors.ts";
import { selfCommand } from "../../runtime/self.ts";
import type { WorkerMessage } from "./worker.ts";

const LIBRARY = "libnvidia-ml.so.1";
const LIBRARY_DIRECTORIES = ["usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib"];
const MAX_OUTPUT_BYTES = 16 * 1024 * 1024;

export interface ToolOptions {
  readonly driverRoot: string;
  /** Kills the program. The call still waits for it to exit, so that stuck processes cannot pile up. */
  readonly signal: AbortSignal;
  readonly env?: Readonly<Record<string, string>>;
  readonly input?: string;
}

export interface ToolResult {
  readonly output: string;
  /** Set if the program failed. */
  readonly error?: Error;
}

/** Looks for libnvidia-ml under the driver root. Otherwise returns its bare name, for the dynamic loader to find. */
async function findLibrary(driverRoot: string): Promise<string> {
  const paths = driverRoot === "/" ? [] : LIBRARY_DIRECTORIES.map((directory) => join(driverRoot, directory, LIBRARY));
  return (await firstExisting(paths)) ?? LIBRARY;
}

export async function findTool(name: string, likelyDirectory: string): Promise<string | undefined> {
  for (const directory of [likelyDirectory, ...(process.env.PATH ?? "/usr/bin").split(":")]) {
    const stats = await stat(join(directory, name)).catch(ignoreUnlessHung);
    if (stats?.isFile() && stats.mode & 0o111) return join(directory, name);
  }
  return undefined;
}

/** Runs one of NVIDIA's tools, which hang if the driver does. A failed run's output is returned too. */
export async function runTool(tool: string, args: readonly string[], options: ToolOptions): Promise<ToolResult> {
  const library = await findLibrary(options.driverRoot);
  await ensureAnswers(tool);
  options.signal.throwIfAborted();
  const child = Bun.spawn([tool, ...args], {
    stdin: options.input === undefined ? "ignore" : Buffer.from(options.input),
    env: { ...(options.env ?? process.env), ...(library !== LIBRARY && { LD_LIBRARY_PATH: dirname(library) }) },
    stderr: "pipe",
    signal: options.signal,
    killSignal: "SIGKILL",
    maxBuffer: MAX_OUTPUT_BYTES,
  });
  const [status, output, errors] = await Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
  if (status === 0) return { output };
  const lastLine = (errors.trim() || output.trim()).split("\n").at(-1)?.slice(0, 300);
  return { output, error: cannot(`run ${basename(tool)}`, child.signalCode ?? (lastLine || `status ${status}`)) };
}

/** Starts an NVML worker and yields its messages. A working one never exits, so an exit is thrown as an error. */
export async function* workerMessages(intervalMs: number, options: ToolOptions): AsyncGenerator<WorkerMessage> {
  // bun:ffi needs the JIT, whatever the agent was started with, but not its compilers for JavaScript.
  const env = { ...process.env, BUN_JSC_useJIT: "1", BUN_JSC_useBaselineJIT: "0", BUN_JSC_useDFGJIT: "0" };
  const child = Bun.spawn(selfCommand("nvml-worker", await findLibrary(options.driverRoot), String(intervalMs)), {
    env,
    stderr: "ignore",
    signal: options.signal,
    killSignal: "SIGKILL",
  });
  try {
    let unfinished = "";
    for await (const chunk of child.stdout) {
      const lines = (unfinished + Buffer.from(chunk).toString()).split("\n");
      unfinished = lines.pop() ?? "";
      // Skips what the library itself prints to stdout.
      for (const line of lines) if (line.startsWith('{"')) yield JSON.parse(line);
    }
    await child.exited;
    throw new Error(`the NVML worker ended with ${child.signalCode ?? `status ${child.exitCode}`}`);
  } finally {
    child.kill("SIGKILL");
    await child.exited;
  }
}

/** Like `runTool`, but kills the tool after `limitSeconds`, and throws if it has failed. */
export async function outputOf(
  tool: string,
  args: readonly string[],
  options: ToolOptions & { readonly clock: Clock; readonly limitSeconds: number },
): Promise<string> {
  const timeUp = new AbortController();
  const cancel = options.clock.after(options.limitSeconds * 1000, () => timeUp.abort());
  const signal = AbortSignal.any([options.signal, timeUp.signal]);
  const { output, error } = await runTool(tool, args, { ...options, signal }).finally(cancel);
  if (timeUp.signal.aborted) throw new Error(`${basename(tool)} has not finished in ${options.limitSeconds} s`);
  if (error) throw error;
  return output;
}
