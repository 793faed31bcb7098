import {
  bestSplit,
  chooseAligned,
  exactSplit,
  groupScore,
  type SplitProblem,
} from "../../src/sources/nvidia/aligned.ts";
import { scoresOf, TOPOLOGIES } from "../../src/testing/nvidia/topologies.ts";

const GPUS = 16;
const REPEATS = 5;

export interface PlacementTimes {
  readonly requests: number;
  readonly medianMs: number;
  /** The time of the slowest request, as the median of its repeats. */
  readonly worstMs: number;
}

/** Every request size, on each topology, from all 16 GPUs free down to 3. */
function* requests(): Generator<{ gpus: number[]; size: number; score: (one: number, other: number) => number }> {
  for (const score of Object.values(TOPOLOGIES)) {
    for (let free = GPUS; free > 2; free--) {
      // A stride that shares no factor with 16 scatters the GPUs in use.
      const gpus = Array.from({ length: free }, (_, place) => (place * 7) % GPUS).sort((one, other) => one - other);
      for (let size = 2; size < free; size++) yield { gpus, size, score };
    }
  }
}

function timeGpuPlacement(): PlacementTimes {
  const times = Array.from(requests(), ({ gpus, size, score }) => {
    const scores = scoresOf([...Array(GPUS).keys()], score);
    const choice = { available: gpus.map(String), required: [], size };
    return median(
      Array.from({ length: REPEATS }, () => {
        const start = performance.now();
        chooseAligned(choice, (one, other) => scores[Number(one)]?.[Number(other)] ?? 0);
        return performance.now() - start;
      }),
    );
  });
  return { requests: times.length, medianMs: median(times), worstMs: Math.max(...times) };
}

/** Compares each split with the optimal one, which NVIDIA's plugin finds. */
function rateGpuPlacement(): { requests: number; optimal: number; worstShare: number } {
  const shares = Array.from(requests(), ({ gpus, size, score }) => {
    const problem: SplitProblem = { scores: scoresOf(gpus, score), size, pinned: 0 };
    const total = (split: typeof bestSplit): number =>
      split(problem).reduce((sum, group) => sum + groupScore(problem.scores, group), 0);
    return total(bestSplit) / total(exactSplit);
  });
  const optimal = shares.filter((share) => share === 1).length;
  return { requests: shares.length, optimal, worstShare: Math.min(...shares) };
}

function median(values: readonly number[]): number {
  return values.toSorted((one, other) => one - other)[values.length >> 1] ?? Number.NaN;
}

if (import.meta.main)
  console.log(JSON.stringify(process.argv.includes("--quality") ? rateGpuPlacement() : timeGpuPlacement()));
