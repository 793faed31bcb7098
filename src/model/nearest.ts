import { distance } from "fastest-levenshtein";

/** The candidate that `typed` is most likely a typo of. */
export function nearest(typed: string, candidates: readonly string[]): string | undefined {
  const fold = (text: string): string => text.toLowerCase().replace(/[-_]/g, "");
  const [best] = candidates
    .map((candidate) => ({ candidate, edits: distance(fold(typed.slice(0, 100)), fold(candidate)) }))
    .sort((one, other) => one.edits - other.edits);
  return best && best.edits <= Math.max(2, best.candidate.length / 2) ? best.candidate : undefined;
}
