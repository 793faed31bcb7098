import { expect, test } from "bun:test";
import { FakeClock } from "../../testing/fake-clock.ts";
import { PeriodicDiscovery } from "./periodic-discovery.ts";

/** Each step of the script is one search: the IDs that answer, with "!" before one that a filter refuses. */
function scripted(script, known = []) {
  const [clock, calls] = [new FakeClock(), { searches: 0, changed: 0 }];
  const search = async () => {
    const step = script[calls.searches++];
    if (step instanceof Error) throw step;
    return { answered: new Map(step.map((id) => (id[0] === "!" ? [id.slice(1)] : [id, {}]))), warnings: [] };
  };
  const discovery = new PeriodicDiscovery({
    clock,
    load: async () => search,
    intervalSeconds: () => undefined,
    known: known.map((id) => ({ id, properties: {} })),
    changed: () => calls.changed++,
  });
  return { discovery, clock, calls };
}

const failure = new Error("no network");

test.each([
  ["goes with the third miss in a row", [], [["a", "b"], ["b"], ["b"], ["b"]], ["ab", "ab", "ab", "b"]],
  ["has its misses reset when it answers", [], [["a"], [], [], ["a"], [], [], []], ["a", "a", "a", "a", "a", "a", ""]],
  ["goes at once when a filter refuses it", [], [["a"], ["!a"]], ["a", ""]],
  ["from before a restart also goes only with the third miss", ["a"], [[], [], []], ["a", "a", ""]],
  ["is not missed by a search that failed", ["a"], [[], failure, failure, []], ["a", "failed", "failed", "a"]],
])("a device %s", async (_, known, script, expected) => {
  const { discovery, clock } = scripted(script, known);
  const seen = [];
  for (const _ of script) {
    const ids = ({ devices }) => devices.map(({ id }) => id).join("");
    seen.push(await discovery.scan().then(ids, () => "failed"));
    clock.advance(10_000);
  }
  expect(seen).toEqual(expected);
});

test("scanning often does not search often, and closing ends it", async () => {
  const { discovery, clock, calls } = scripted([[], []]);
  await Promise.all([discovery.scan(), discovery.scan()]);
  clock.advance(9999);
  await discovery.scan();
  expect(calls).toEqual({ searches: 1, changed: 0 });
  clock.advance(1);
  await discovery.scan();
  expect(calls).toEqual({ searches: 2, changed: 1 });
  discovery.close();
  expect(clock.pending).toBe(0);
});
