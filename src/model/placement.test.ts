import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { device } from "../testing/fixtures.ts";
import { placeReplicas } from "./placement.ts";
import { createSlots } from "./slots.ts";

const slots = createSlots([device("a"), device("b"), device("c")], 3);

function place(placement, size, { taken = [], required = [] } = {}) {
  return placeReplicas(
    slots,
    { available: [...slots.keys()].filter((id) => !taken.includes(id)), required, size },
    placement,
  );
}

test("spread takes from the least used devices", () => {
  expect(place("spread", 4)).toEqual(["a", "b", "c", "a::1"]);
  expect(place("spread", 3, { taken: ["a", "a::1", "b"] })).toEqual(["c", "b::1", "c::1"]);
  expect(place("spread", 2, { required: ["a::2"] })).toEqual(["a::2", "b"]);
});

test("pack fills the most used device first", () => {
  expect(place("pack", 3, { taken: ["b"] })).toEqual(["b::1", "b::2", "a"]);
});

test("the choice is always a valid one, whatever kubelet asks", async () => {
  const ids = fc.shuffledSubarray([...slots.keys(), "unknown"]);
  const property = fc.property(
    ids,
    fc.nat(2),
    fc.integer({ min: -1, max: 12 }),
    fc.boolean(),
    (available, must, size, pack) => {
      const required = available.slice(0, must);
      const chosen = placeReplicas(slots, { available, required, size }, pack ? "pack" : "spread");
      const usable = new Set([...required, ...available.filter((id) => slots.has(id))]);
      expect(chosen).toHaveLength(Math.max(required.length, Math.min(size, usable.size)));
      expect(chosen).toEqual(expect.arrayContaining(required));
      expect(new Set(chosen).isSubsetOf(usable)).toBe(true);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 500 });
});
