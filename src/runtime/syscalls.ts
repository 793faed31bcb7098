import { dlopen, read } from "bun:ffi";
import { getSystemErrorName } from "node:util";
import { cannot } from "./errors.ts";
import { Lazy } from "./lazy.ts";

const NUMBERS =
  process.arch === "arm64"
    ? { bpf: 280, chroot: 51, flock: 32, mknodat: 33 }
    : { bpf: 321, chroot: 161, flock: 73, mknodat: 259 };

const libc = new Lazy(() => {
  try {
    return dlopen("libc.so.6", {
      syscall: { args: ["i64", "i64", "i64", "i64", "i64"], returns: "i32" },
      __errno_location: { args: [], returns: "ptr" },
    }).symbols;
  } catch (error) {
    throw cannot("call the C library, which takes executable memory", error);
  }
});

/** Makes a system call that Bun has no function for. Throws an error with the name of `errno` as its code. */
export function syscall(
  name: keyof typeof NUMBERS,
  ...[first = 0, second = 0, third = 0, fourth = 0]: number[]
): number {
  const { syscall: call, __errno_location } = libc.get();
  const errno = __errno_location();
  const result = call(NUMBERS[name], first, second, third, fourth);
  if (result >= 0 || !errno) return result;
  const code = getSystemErrorName(-read.i32(errno));
  throw Object.assign(new Error(`${name} failed with ${code}`), { code });
}
