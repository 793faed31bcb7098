import { readlinkSync } from "node:fs";

/** Where a link points, past the second link that a device's link has in the runtime directory. */
export function linkTarget(path: string): string {
  const target = readlinkSync(path);
  return /\/links\/[\da-f]{12}\/[^/]+$/.test(target) ? readlinkSync(target) : target;
}
