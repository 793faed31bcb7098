import { closeSync, openSync } from "node:fs";
import { errorCode } from "./errors.ts";
import { listDirectory } from "./files.ts";
import { readProc } from "./proc.ts";

export const OUT_OF_DESCRIPTORS =
  "has too many open files; raise its limit on file descriptors (LimitNOFILE= in the unit)";

/** EMFILE alone does not tell, since inotify also gives it for its own limit. */
export function isOutOfDescriptors(): boolean {
  try {
    closeSync(openSync("/dev/null", "r"));
    return false;
  } catch (error) {
    return errorCode(error) === "EMFILE";
  }
}

/** The same for another process, which then cannot accept a connection to say so. False if that cannot be seen. */
export function hasNoFreeDescriptor(pid: number): boolean {
  const limit = Number(/^Max open files +(\d+)/m.exec(readProc(`/proc/${pid}/limits`))?.[1]);
  try {
    return listDirectory(`/proc/${pid}/fd`).filter((name) => Number(name) < limit).length >= limit;
  } catch {
    return false;
  }
}
