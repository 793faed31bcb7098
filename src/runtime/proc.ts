import { readFileSync } from "node:fs";
import { listDirectory } from "./files.ts";

/** Each process's directory under /proc, lowest PID first. */
export function processDirectories(): string[] {
  return listDirectory("/proc")
    .filter((name) => /^\d+$/.test(name))
    .sort((one, other) => Number(one) - Number(other))
    .map((pid) => `/proc/${pid}`);
}

/** Returns "" if the process has exited or access is denied. */
export function readProc(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}

export function isRunning(pid: number): boolean {
  return /\) [^Z] /.test(readProc(`/proc/${pid}/stat`));
}

/** A killed process stays a zombie, with its sockets open, while one of its threads hangs in the kernel. */
export function isZombie(pid: number): boolean {
  return /\) Z /.test(readProc(`/proc/${pid}/stat`));
}
