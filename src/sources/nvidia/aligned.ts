import type { Choice } from "../../model/resource.ts";

/** Trying every split of more GPUs than this takes too long for an agent that runs without the JIT. */
const MOST_FOR_EXACT = 9;
const SEARCHES = 12;
const SEARCH_STEPS = 12;

/** GPUs are numbered by their place in `scores`. The first `pinned` must end up in one full group. */
export interface Puzzle {
  readonly scores: readonly (readonly number[])[];
  readonly size: number;
  readonly pinned: number;
}

type Group = readonly number[];

/**
 * Chooses well-connected GPUs and leaves well-connected ones for later pods: of the best split of all available GPUs
 * into groups of this size, the best group that has the required ones. An impossible request gets nothing.
 */
export function chooseAligned(
  { available, required, size }: Choice,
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

/** Groups of `size`, and one shorter group for the remainder. */
export function bestSplit(puzzle: Puzzle): Group[] {
  const { scores } = puzzle;
  if (scores.length <= MOST_FOR_EXACT) return exactSplit(puzzle);
  const splits = Array.from({ length: SEARCHES }, (_, start) => searchSplit(puzzle, greedyHomes(puzzle, start)));
  const totals = splits.map((groups) => groups.reduce((sum, group) => sum + groupScore(scores, group), 0));
  return splits[totals.indexOf(Math.max(...totals))] ?? [];
}

export function groupScore(scores: Puzzle["scores"], group: Group): number {
  let total = 0;
  for (const one of group) for (const other of group) if (one < other) total += scores[one]?.[other] ?? 0;
  return total;
}

export function exactSplit({ scores, size, pinned }: Puzzle): Group[] {
  const known = new Map<string, { total: number; groups: Group[] }>();

  function split(gpus: Group, held: number): { total: number; groups: Group[] } {
    if (gpus.length <= size) return { total: groupScore(scores, gpus), groups: [gpus] };
    const key = gpus.join();
    let best = known.get(key) ?? { total: -1, groups: [] };
    if (best.total >= 0) return best;
    // The first GPU has to be in some group, so only its groups need trying.
    const grow = (group: Group, from: number, length: number): void => {
      if (group.length < length) {
        for (let next = from; next < gpus.length; next++) grow([...group, gpus[next] ?? 0], next + 1, length);
        return;
      }
      const rest = split(
        gpus.filter((gpu) => !group.includes(gpu)),
        0,
      );
      const total = groupScore(scores, group) + rest.total;
      if (total > best.total) best = { total, groups: [group, ...rest.groups] };
    };
    const start = Math.max(held, 1);
    grow(gpus.slice(0, start), start, size);
    if (held === 0 && gpus.length % size > 0) grow(gpus.slice(0, 1), 1, gpus.length % size);
    known.set(key, best);
    return best;
  }

  return split([...scores.keys()], pinned).groups;
}

/** A tabu search: the best swap is made even where it loses, and a GPU may not go straight back. */
function searchSplit({ scores, pinned }: Puzzle, home: number[]): Group[] {
  const amount = scores.length;
  const groups = Math.max(...home) + 1;
  /** Each GPU's score with each group, and the step until which it is barred from that group. */
  const pull = scores.map((row) => {
    const sums = new Array<number>(groups).fill(0);
    for (const [other, group] of home.entries()) sums[group] = (sums[group] ?? 0) + (row[other] ?? 0);
    return sums;
  });
  const barred = scores.map(() => new Array<number>(groups).fill(0));
  let best = { gain: 0, home: [...home] };

  for (let step = 1, gained = 0; step <= SEARCH_STEPS; step++) {
    let [swapGain, first, second] = [Number.NEGATIVE_INFINITY, -1, -1];
    for (let one = pinned; one < amount; one++) {
      const from = home[one] ?? 0;
      const onePull = pull[one] ?? [];
      const row = scores[one] ?? [];
      for (let other = one + 1; other < amount; other++) {
        const to = home[other] ?? 0;
        if (from === to) continue;
        const otherPull = pull[other] ?? [];
        const gain =
          (onePull[to] ?? 0) -
          (onePull[from] ?? 0) +
          (otherPull[from] ?? 0) -
          (otherPull[to] ?? 0) -
          2 * (row[other] ?? 0);
        // Most swaps are of two GPUs that are placed alike, and those lead nowhere.
        if (gain === 0 || gain <= swapGain) continue;
        const allowed = (barred[one]?.[to] ?? 0) < step && (barred[other]?.[from] ?? 0) < step;
        if (allowed || gained + gain > best.gain) [swapGain, first, second] = [gain, one, other];
      }
    }
    if (first < 0) continue;
    const [from = 0, to = 0] = [home[first], home[second]];
    move(first, from, to, step);
    move(second, to, from, step);
    gained += swapGain;
    if (gained > best.gain) best = { gain: gained, home: [...home] };
  }

  function move(gpu: number, from: number, to: number, step: number): void {
    home[gpu] = to;
    // A bar of varying length keeps the search from going round in a circle.
    (barred[gpu] ?? [])[from] = step + 2 + ((step * 7 + gpu) % 6);
    for (let other = 0; other < amount; other++) {
      const sums = pull[other] ?? [];
      const score = scores[gpu]?.[other] ?? 0;
      sums[from] = (sums[from] ?? 0) - score;
      sums[to] = (sums[to] ?? 0) + score;
    }
  }

  return [...Map.groupBy(scores.keys(), (gpu) => best.home[gpu]).values()];
}

/** Each GPU's group, where each group in turn takes the GPUs best connected to it. Each `start` leads elsewhere. */
function greedyHomes({ scores, size, pinned }: Puzzle, start: number): number[] {
  const home = scores.map(() => -1);
  const lengths = Array.from({ length: Math.floor(scores.length / size) }, () => size);
  // No swap moves the short group as a whole, so it is tried early as well as last.
  lengths.splice(start % 2 === 0 ? lengths.length : Math.min(pinned, 1), 0, scores.length % size);
  for (const [group, length] of lengths.entries()) {
    // The fractions only break ties.
    const attraction = scores.map((_, gpu) => (((gpu + 1) * (start * 7 + group * start + 1)) % 17) / 17);
    for (let placed = 0; placed < length; placed++) {
      const offers = attraction.map((score, gpu) => (home[gpu] === -1 ? score : -1));
      const next = group === 0 && placed < pinned ? placed : offers.indexOf(Math.max(...offers));
      home[next] = group;
      for (let gpu = 0; gpu < home.length; gpu++) attraction[gpu] = (attraction[gpu] ?? 0) + (scores[next]?.[gpu] ?? 0);
    }
  }
  return home;
}
