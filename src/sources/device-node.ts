import type { Stats } from "node:fs";

export function isNode(stats: Stats | undefined): boolean {
  return stats !== undefined && (stats.isCharacterDevice() || stats.isBlockDevice());
}

/** Such as `char/188:0`. Linux packs a 12-bit major number between the two parts of a 20-bit minor one. */
export function numberOf(stats: Stats): string {
  const { rdev } = stats;
  const [major, minor] = [(rdev >>> 8) & 0xfff, (rdev & 0xff) | ((rdev >>> 12) & 0xfff00)];
  return `${stats.isBlockDevice() ? "block" : "char"}/${major}:${minor}`;
}
