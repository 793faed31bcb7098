import { mkdirSync } from "node:fs";
import { syscall } from "../../runtime/syscalls.ts";
import { Directory } from "./directory.ts";

export const HELPER_DIRECTORY = "/run/devplugd-repair";
const LOCK_EXCLUSIVE = 2;

/** Keeps two helpers apart. Without the C library there is no lock, but what is safe is still done. */
export function lockOthersOut(): Disposable {
  mkdirSync(HELPER_DIRECTORY, { recursive: true, mode: 0o700 });
  const directory = Directory.open(HELPER_DIRECTORY);
  try {
    syscall("flock", directory.descriptor, LOCK_EXCLUSIVE);
  } catch {}
  return directory;
}
