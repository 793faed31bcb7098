import { IS_COMPILED } from "./self.ts";

/** Each hung file system call keeps a thread. They are made on demand, so a high limit costs nothing until then. */
export const THREAD_POOL_SIZE = 1024;

/** Bun reads the size only as it starts. The units set it; without it, this runs the same command again in place. */
export function ensureLargeThreadPool(): void {
  if (Number(process.env.UV_THREADPOOL_SIZE) >= THREAD_POOL_SIZE) return;
  const script = IS_COMPILED ? [] : [...process.execArgv, Bun.main];
  const env = { ...process.env, UV_THREADPOOL_SIZE: String(THREAD_POOL_SIZE) };
  try {
    process.execve?.(process.execPath, [process.argv0, ...script, ...process.argv.slice(2)], env);
  } catch {
    // As under an emulator. The agent still works, but stands only a few hung calls.
  }
}
