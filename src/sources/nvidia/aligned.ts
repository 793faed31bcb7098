import type { AllocationRequest } from "../../model/resource.ts";

/** Above this many GPUs, trying every split is too slow without the JIT, so a heuristic search is used. */
const MAX_EXACT_GPUS = 9;
const SEARCHES = 12;
const SEARCH_STEPS = 12;

/** GPUs are numbered by their index in `scores`. The first `pinned` are required, and must share one full group. */
export interface SplitProblem {
  readonly scores: readonly (readonly number[])[];
  readonly size: number;
  readonly pinned: number;
}

type Group = readonly number[];

/**
 * Chooses well-connected GPUs, and leaves well-connected ones for later pods. It finds the best split of all available
 * GPUs into groups of this size, and returns the best group that has the required ones. An impossible request returns
 * nothing.
 */
export function chooseAligned(
  { available, required, size }: AllocationRequest,
  score: (one: string, other: string) => number,
): string[] {
  const pinned = new Set(required).size;
  const ids = [...new Set([...required, ...available])];
  if (size < 1 || size < pinned || size > ids.length) return [];
  if (size === 1 || size === pinned || size === ids.length) return ids.slice(0, size);

  const scores = ids.map((one) => ids.map((other) => (one === other ? 0 : score(one, other))));
  const [best = []] = bestSplit({ scores, size, pinned })
    .filter((group) => group.length === size && (pinned === 0 || group.includes(0)))
    .sort((one, other) => groupScore(scores, other) - groupScore(scores, one));
  return ids.filter((_, gpu) => best.includes(gpu));
}

/** Splits the GPUs into groups of `size`, plus one shorter group for the remainder, maximising the total score. */
export function bestSplit(problem: SplitProblem): Group[] {
  const { scores } = problem;
  if (scores.length <= MAX_EXACT_GPUS) return exactSplit(problem);
  const splits = Array.from({ length: SEARCHES }, (_, start) => searchSplit(problem, greedyGroups(problem, start)));
  const totals = splits.map((groups) => groups.reduce((sum, group) => sum + groupScore(scores, group), 0));
  return splits[totals.indexOf(Math.max(...totals))] ?? [];
}

export function groupScore(scores: SplitProblem["scores"], group: Group): number {
  let total = 0;
  for (const one of group) for (const other of group) if (one < other) total += scores[one]?.[other] ?? 0;
  return total;
}

export function exactSplit({ scores, size, pinned }: SplitProblem): Group[] {
  const memo = new Map<string, { total: number; groups: Group[] }>();

  function split(gpus: Group, required = 0): { total: number; groups: Group[] } {
    if (gpus.length <= size) return { total: groupScore(scores, gpus), groups: [gpus] };
    const key = gpus.join();
    let best = memo.get(key) ?? { total: -1, groups: [] };
    if (best.total >= 0) return best;
    // The first GPU has to be in some group, so only its groups need trying.
    const grow = (group: Group, from: number, length: number): void => {
      if (group.length < length) {
        for (let next = from; next < gpus.length; next++) grow([...group, gpus[next] ?? 0], next + 1, length);
        return;
      }
      const rest = split(gpus.filter((gpu) => !group.includes(gpu)));
      const total = groupScore(scores, group) + rest.total;
      if (total > best.total) best = { total, groups: [group, ...rest.groups] };
    };
    const start = Math.max(required, 1);
    grow(gpus.slice(0, start), start, size);
    if (required === 0 && gpus.length % size > 0) grow(gpus.slice(0, 1), 1, gpus.length % size);
    memo.set(key, best);
    return best;
  }

  return split([...scores.keys()], pinned).groups;
}

/** Tabu search: each step makes the best swap, even one that lowers the score, and a GPU may not move straight back. */
function searchSplit({ scores, pinned }: SplitProblem, groupOf: number[]): Group[] {
  const amount = scores.length;
  const groups = Math.max(...groupOf) + 1;
  /** `affinity` is each GPU's score with each group; `tabuUntil` is the step until which it may not join that group. */
  const affinity = scores.map((row) => {
    const sums = new Array<number>(groups).fill(0);
    for (const [other, group] of groupOf.entries()) sums[group] = (sums[group] ?? 0) + (row[other] ?? 0);
    return sums;
  });
  const tabuUntil = scores.map(() => new Array<number>(groups).fill(0));
  let best = { gain: 0, groupOf: [...groupOf] };

  for (let step = 1, gained = 0; step <= SEARCH_STEPS; step++) {
    let [swapGain, first, second] = [Number.NEGATIVE_INFINITY, -1, -1];
    for (let one = pinned; one < amount; one++) {
      const from = groupOf[one] ?? 0;
      const oneAffinity = affinity[one] ?? [];
      const row = scores[one] ?? [];
      for (let other = one + 1; other < amount; other++) {
        const to = groupOf[other] ?? 0;
        if (from === to) continue;
        const otherAffinity = affinity[other] ?? [];
        const gain =
          (oneAffinity[to] ?? 0) -
          (oneAffinity[from] ?? 0) +
          (otherAffinity[from] ?? 0) -
          (otherAffinity[to] ?? 0) -
          2 * (row[other] ?? 0);
        // Skips swaps with no gain: most exchange two equivalent GPUs.
        if (gain === 0 || gain <= swapGain) continue;
        const allowed = (tabuUntil[one]?.[to] ?? 0) < step && (tabuUntil[other]?.[from] ?? 0) < step;
        if (allowed || gained + gain > best.gain) [swapGain, first, second] = [gain, one, other];
      }
    }
    if (first < 0) continue;
    const [from = 0, to = 0] = [groupOf[first], groupOf[second]];
    move(first, from, to, step);
    move(second, to, from, step);
    gained += swapGain;
    if (gained > best.gain) best = { gain: gained, groupOf: [...groupOf] };
  }

  function move(gpu: number, from: number, to: number, step: number): void {
    groupOf[gpu] = to;
    // Varying the tabu period keeps the search from cycling.
    (tabuUntil[gpu] ?? [])[from] = step + 2 + ((step * 7 + gpu) % 6);
    for (let other = 0; other < amount; other++) {
      const sums = affinity[other] ?? [];
      const score = scores[gpu]?.[other] ?? 0;
      sums[from] = (sums[from] ?? 0) - score;
      sums[to] = (sums[to] ?? 0) + score;
    }
  }

  return [...Map.groupBy(scores.keys(), (gpu) => best.groupOf[gpu]).values()];
}

/** Assigns each GPU a group: each group in turn takes its best-connected GPUs. `start` varies the result. */
function greedyGroups({ scores, size, pinned }: SplitProblem, start: number): number[] {
  const groupOf = scores.map(() => -1);
  const lengths = Array.from({ length: Math.floor(scores.length / size) }, () => size);
  // Swaps cannot move the short group as a whole, so odd starts fill it early and even starts fill it last.
  lengths.splice(start % 2 === 0 ? lengths.length : Math.min(pinned, 1), 0, scores.length % size);
  for (const [group, length] of lengths.entries()) {
    // The fractions only break ties.
    const affinity = scores.map((_, gpu) => (((gpu + 1) * (start * 7 + group * start + 1)) % 17) / 17);
    for (let placed = 0; placed < length; placed++) {
      const candidates = affinity.map((score, gpu) => (groupOf[gpu] === -1 ? score : -1));
      const next = group === 0 && placed < pinned ? placed : candidates.indexOf(Math.max(...candidates));
      groupOf[next] = group;
      for (let gpu = 0; gpu < groupOf.length; gpu++) affinity[gpu] = (affinity[gpu] ?? 0) + (scores[next]?.[gpu] ?? 0);
    }
  }
  return groupOf;
}
