import { join } from "node:path";

export const IS_COMPILED: boolean = Bun.main.startsWith("/$bunfs/");

/** The command line that runs this same program, compiled or from its source. */
export function selfCommand(...args: string[]): string[] {
  return IS_COMPILED ? [process.execPath, ...args] : [process.execPath, join(import.meta.dir, "../main.ts"), ...args];
}
