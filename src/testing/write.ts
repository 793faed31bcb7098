import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

/** Apart from fixtures.ts, which only the test runner can load. */
export function write(path: string, content = ""): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}
