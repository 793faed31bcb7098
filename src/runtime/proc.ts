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
