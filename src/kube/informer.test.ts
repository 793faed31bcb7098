import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { recordLog } from "../testing/fixtures.ts";
import { ApiError } from "./errors.ts";
import { Informer } from "./informer.ts";

const thing = (name, resourceVersion) => ({ metadata: { name, resourceVersion } });

/**
 * Each list returns the next set of pages, and fails at a page that is an Error. A watch lasts until
 * the test ends it.
 */
function start(...lists) {
  const [clock, changes, watches, { problems }] = [new FakeClock(), [], [], recordLog()];
  const client = {
    async *list() {
      for (const items of lists.shift() ?? [new Error("away")]) {
        if (items instanceof Error) throw items;
        yield { items, resourceVersion: "10" };
      }
    },
    watch(_, options) {
      options.onOpen();
      return new Promise((end, fail) => watches.push({ ...options, end, fail }));
    },
  };
  const onChange = (key, current) => changes.push(`${key}=${current?.metadata.resourceVersion}`);
  const kind = { plural: "things" };
  const informer = new Informer({ client, clock, problems, kind, keep: (object) => object, onChange });
  clock.advance(0);
  return { clock, changes, watches, problems, informer, lists };
}

test("it is not synced until the server answers, however long that takes", () => {
  const { clock, informer, problems, lists } = start();
  clock.advance(3_600_000);
  expect([informer.synced.get(), problems.list()]).toMatchObject([false, [{ message: "away" }]]);
  lists.push([[]]);
  clock.advance(10_000);
  expect([informer.synced.get(), problems.list()]).toEqual([true, []]);
});

test("a watch resumes from the last event or bookmark", () => {
  const { clock, watches, changes } = start([[]]);
  watches[0].onEvent({ type: "ADDED", object: thing("a", "11") });
  watches[0].fail(new Error("reset"));
  clock.advance(1000);
  watches[1].onEvent({ type: "BOOKMARK", object: thing(undefined, "20") });
  watches[1].end();
  clock.advance(1000);
  expect(watches.map(({ resourceVersion }) => resourceVersion)).toEqual(["10", "11", "20"]);
  expect(changes).toEqual(["a=11"]);
});

test.each([
  new ApiError("too old", 410, "Expired"),
  new ApiError("Timeout: Too large resource version: 10, current: 5", 504, "Timeout"),
])("a new list reports only differences, and none until it is whole (%#)", (expired) => {
  const [a, b, c] = [thing("a", "1"), thing("b", "2"), thing("c", "3")];
  const { clock, watches, changes, informer, lists } = start([[a, b], [c]], [[a], new Error("reset")]);
  changes.length = 0;
  watches[0].fail(expired);
  clock.advance(60_000);
  expect([changes, [...informer.values()]]).toEqual([[], [a, b, c]]);
  lists.push([[a], [thing("c", "9")]]);
  clock.advance(10_000);
  expect(changes).toEqual(["b=undefined", "c=9"]);
});

test("a server that ends every watch at once is asked once a second", () => {
  const { clock, watches } = start([[]]);
  while (clock.now() < 5000) {
    watches.at(-1).end();
    clock.advance(10);
  }
  expect(watches).toHaveLength(6);
});
