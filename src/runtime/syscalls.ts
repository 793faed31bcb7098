import { dlopen, ptr, read } from "bun:ffi";
import { closeSync } from "node:fs";
import { getSystemErrorName } from "node:util";
import { cannot } from "./errors.ts";
import { Lazy } from "./lazy.ts";

const NUMBERS =
  process.arch === "arm64"
    ? { bpf: 280, chroot: 51, flock: 32, mknodat: 33, socket: 198, connect: 203, write: 64 }
    : { bpf: 321, chroot: 161, flock: 73, mknodat: 259, socket: 41, connect: 42, write: 1 };
const AF_UNIX = 1;
/** SOCK_DGRAM, SOCK_NONBLOCK and SOCK_CLOEXEC. */
const DATAGRAM = 2 | 0o4000 | 0o2000000;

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

/** Sends one datagram to a Unix socket, which Bun has no API for. An address that begins with `@` is abstract. */
export function sendDatagram(address: string, message: string): void {
  const name = Buffer.concat([Buffer.of(AF_UNIX, 0), Buffer.from(address.replace(/^@/, "\0"))]);
  const bytes = Buffer.from(message);
  const socket = syscall("socket", AF_UNIX, DATAGRAM);
  try {
    syscall("connect", socket, ptr(name), name.length);
    syscall("write", socket, ptr(bytes), bytes.length);
  } finally {
    closeSync(socket);
  }
}
