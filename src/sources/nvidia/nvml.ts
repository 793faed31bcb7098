import { dlopen, type FFITypeOrString } from "bun:ffi";

export const CODES = {
  invalidArgument: 2,
  notSupported: 3,
  notFound: 6,
  timeout: 10,
  noSuchFunction: 13,
  gpuLost: 15,
  resetRequired: 16,
} as const;

const CODE_TEXTS: Readonly<Record<number, string>> = {
  1: "NVML is not initialised",
  2: "invalid argument",
  3: "not supported",
  4: "no permission",
  6: "not found",
  8: "the GPU has too little power",
  9: "the driver is not loaded",
  10: "timed out",
  11: "the GPU has an interrupt problem",
  13: "this driver lacks the function",
  15: "the GPU has fallen off the bus",
  16: "the GPU needs a reset",
  17: "the operating system blocks the GPU",
  18: "the library does not match the loaded driver",
};

/** An opaque NVML pointer, such as nvmlDevice_t. */
export type Handle = bigint;
type Argument = Handle | number | Buffer;
type NativeFunction = (...args: Argument[]) => number;

export class NvmlError extends Error {
  constructor(
    name: string,
    readonly status: number,
  ) {
    super(`${CODE_TEXTS[status] ?? `error ${status}`} (nvml${name})`);
  }
}

/** The result of `query`, or undefined where NVML answers with one of the statuses. */
export function ignoringStatuses<T>(statuses: readonly number[], query: () => T): T | undefined {
  try {
    return query();
  } catch (error) {
    if (error instanceof NvmlError && statuses.includes(error.status)) return undefined;
    throw error;
  }
}

/** Runs a query that only some GPUs and drivers support. Of NVML's errors, throws only those that need a reset. */
export function ifSupported<T>(query: () => T): T | undefined {
  try {
    return query();
  } catch (error) {
    if (error instanceof NvmlError && !needsReset(error)) return undefined;
    throw error;
  }
}

export function needsReset(error: unknown): boolean {
  return error instanceof NvmlError && (error.status === CODES.gpuLost || error.status === CODES.resetRequired);
}

/** False where the host forbids the executable memory that bun:ffi needs. */
export function canUseFfi(): boolean {
  try {
    return dlopen("libc.so.6", { getpid: { returns: "i32" } }).symbols.getpid() === process.pid;
  } catch {
    return false;
  }
}

export function cString(bytes: Buffer): string {
  const end = bytes.indexOf(0);
  return bytes.toString("latin1", 0, end < 0 ? bytes.length : end);
}

/** libnvidia-ml. Function names are given without `nvml`. Every call blocks, and may crash the process. */
export class Nvml {
  private readonly functions = new Map<string, NativeFunction | undefined>();
  /** Keeps the dlopen handles from being garbage-collected while their functions are in use. */
  private readonly opened: object[] = [];

  constructor(private readonly library: string) {
    try {
      this.opened.push(dlopen(library, { nvmlInit_v2: { returns: "i32" } }));
    } catch (cause) {
      throw new Error(`cannot load ${library}; is NVIDIA's driver installed?`, { cause });
    }
    this.call("Init_v2");
  }

  /** A bigint is passed as 64 bits, a number as 32, and a buffer as a pointer. */
  call(name: string, ...args: Argument[]): void {
    if (!this.functions.has(name)) this.functions.set(name, this.bind(`nvml${name}`, args));
    const status = this.functions.get(name)?.(...args) ?? CODES.noSuchFunction;
    if (status !== 0) throw new NvmlError(name, status);
  }

  /** For a function whose last parameter points at its result. */
  struct(bytes: number, name: string, ...args: Argument[]): Buffer {
    const result = Buffer.alloc(bytes);
    this.call(name, ...args, result);
    return result;
  }

  number(name: string, ...args: Argument[]): number {
    return this.struct(4, name, ...args).readUInt32LE();
  }

  /** For a function whose last `amount` parameters each point at a result. */
  numbers(amount: number, name: string, ...args: Argument[]): number[] {
    const results = Array.from({ length: amount }, () => Buffer.alloc(4));
    this.call(name, ...args, ...results);
    return results.map((result) => result.readUInt32LE());
  }

  handle(name: string, ...args: Argument[]): Handle {
    return this.struct(8, name, ...args).readBigUInt64LE();
  }

  text(name: string, ...args: Argument[]): string {
    const result = Buffer.alloc(96);
    this.call(name, ...args, result, result.length);
    return cString(result);
  }

  /** Binds one symbol at a time, since Bun's dlopen fails for the whole set if an old driver lacks one. */
  private bind(symbol: string, args: readonly Argument[]): NativeFunction | undefined {
    const types = args.map(
      (arg): FFITypeOrString => (typeof arg === "bigint" ? "u64" : typeof arg === "number" ? "u32" : "ptr"),
    );
    try {
      const opened = dlopen(this.library, { [symbol]: { args: types, returns: "i32" } });
      this.opened.push(opened);
      return opened.symbols[symbol] as NativeFunction;
    } catch {
      return undefined;
    }
  }
}
