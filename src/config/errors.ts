import { InputError } from "../runtime/errors.ts";
import { printable } from "../runtime/text.ts";

const MAX_REPORTED_ERRORS = 10;

export type KeyPath = readonly (string | number)[];

export function inputErrors(errors: readonly string[]): InputError {
  const more = errors.length > MAX_REPORTED_ERRORS ? [`and ${errors.length - MAX_REPORTED_ERRORS} more errors`] : [];
  return new InputError([...errors.slice(0, MAX_REPORTED_ERRORS), ...more].map(printable).join("\n"));
}

/** Returns an InputError that `read` throws. Any other error is thrown on. */
export function orInputError<T>(read: () => T): T | InputError {
  try {
    return read();
  } catch (error) {
    if (error instanceof InputError) return error;
    throw error;
  }
}

export function describe(where: string, path: KeyPath, message: string): string {
  return `${where}: ${path.length > 0 ? `${nameOf(path)}: ` : ""}${message}`;
}

export function nameOf(path: KeyPath): string {
  return path.map((key, index) => (typeof key === "number" ? `[${key}]` : `${index ? "." : ""}${key}`)).join("");
}
