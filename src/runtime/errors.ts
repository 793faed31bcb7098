/** The user's own input is wrong: the command prints the message alone and exits 2. */
export class InputError extends Error {}

export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}

/** True if the path does not exist. After any other error, it is unknown whether it does. */
export function isMissing(error: unknown): boolean {
  const code = errorCode(error);
  return code === "ENOENT" || code === "ENOTDIR" || code === "ELOOP";
}

/** True for EACCES, also as the cause of a wrapped error. */
export function isDenied(error: unknown): boolean {
  return errorCode(error) === "EACCES" || (error instanceof Error && isDenied(error.cause));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Wraps an error as "cannot ACTION: CAUSE". A system error's own text is dropped, since it may name a temporary file. */
export function cannot(action: string, cause: unknown): Error {
  const code = errorCode(cause);
  // Not imported, since the NVML worker would load it for nothing.
  const known =
    code && [...process.getBuiltinModule("node:util").getSystemErrorMap().values()].find(([name]) => name === code);
  return new Error(`cannot ${action}: ${known ? known[1] : messageOf(cause)}`, { cause });
}
