import { printable } from "../runtime/text.ts";

/** Prints lines that may hold text from users or devices. */
export function print(...lines: readonly string[]): void {
  console.log(lines.map(printable).join("\n"));
}

export function printJson(value: unknown): void {
  print(...JSON.stringify(value, undefined, 2).split("\n"));
}
