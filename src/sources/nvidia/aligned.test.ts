import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { scoresOf, TOPOLOGIES } from "../../testing/nvidia/topologies.ts";
import { bestSplit, chooseAligned, exactSplit, groupScore } from "./aligned.ts";

const range = (amount) => [...Array(amount).keys()];
const totalOf = (scores, groups) => groups.reduce((sum, group) => sum + groupScore(scores, group), 0);

function choose(score, available, size, required = []) {
  const choice = { available: available.map(String), required: required.map(String), size };
  return chooseAligned(choice, (one, other) => score(Number(one), Number(other))).map(Number);
}

/** The reference: tries every order of the GPUs, cut into groups. */
function bruteForce({ scores, size, pinned }, order = range(pinned)) {
  if (order.length < scores.length) {
    const left = range(scores.length).filter((gpu) => !order.includes(gpu));
    return Math.max(...left.map((gpu) => bruteForce({ scores, size, pinned }, [...order, gpu])));
  }
  return totalOf(scores, [...Map.groupBy(order, (_, place) => Math.floor(place / size)).values()]);
}

test("the best pair is not chosen if that would leave poorly connected GPUs", () => {
  const scores = { "0,1": 100, "0,2": 90, "1,3": 80 };
  expect(choose((one, other) => scores[[one, other].sort()] ?? 0, range(4), 2)).toEqual([0, 2]);
});

test("a required GPU brings its NVLink peer", () => {
  expect(choose(TOPOLOGIES["bridged pairs"], range(16), 2, [13])).toEqual([13, 15]);
});

test("one GPU is the first available, and an impossible request gets nothing", () => {
  expect(choose(TOPOLOGIES.nvswitch, [5, 2, 3], 1)).toEqual([5]);
  expect(choose(TOPOLOGIES.nvswitch, [5, 2], 3)).toEqual([]);
  expect(choose(TOPOLOGIES.nvswitch, [5, 2], 1, [5, 2])).toEqual([]);
});

test("the exact split is the best of all, whatever the scores", async () => {
  const weights = fc.array(fc.nat(1200), { minLength: 49, maxLength: 49 });
  const property = fc.property(
    weights,
    fc.integer({ min: 4, max: 7 }),
    fc.integer({ min: 2, max: 3 }),
    fc.nat(1),
    (weight, amount, size, pinned) => {
      const scores = scoresOf(range(amount), (one, other) => weight[7 * Math.min(one, other) + Math.max(one, other)]);
      const problem = { scores, size, pinned };
      expect(totalOf(scores, exactSplit(problem))).toBe(bruteForce(problem));
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test.each(Object.keys(TOPOLOGIES))(
  "with %s, the search among many GPUs scores as the exact split does",
  async (name) => {
    const gpus = fc.subarray(range(16), { minLength: 10, maxLength: 13 });
    const property = fc.property(gpus, fc.integer({ min: 2, max: 8 }), fc.nat(1), (free, size, pinned) => {
      const problem = { scores: scoresOf(free, TOPOLOGIES[name]), size, pinned };
      expect(totalOf(problem.scores, bestSplit(problem))).toBe(totalOf(problem.scores, exactSplit(problem)));
    });
    await fc.assert(property, { seed: 1, numRuns: 15 });
  },
);

test("an answer has the size asked for, from what is available, with all that is required", async () => {
  const gpus = fc.shuffledSubarray(range(16), { minLength: 1 });
  const property = fc.property(gpus, fc.nat(), fc.nat(), (free, sizeSeed, requiredSeed) => {
    const size = 1 + (sizeSeed % free.length);
    const required = free.toReversed().slice(0, requiredSeed % (size + 1));
    const chosen = choose(TOPOLOGIES["two cube meshes"], free, size, required);
    expect(new Set(chosen).intersection(new Set(free)).size).toBe(size);
    expect(chosen).toHaveLength(size);
    expect(chosen).toEqual(expect.arrayContaining(required));
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
