import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { WorkQueue } from "./work-queue.ts";

function queueOf(handle, random = () => 0) {
  const clock = new FakeClock();
  const runs = [];
  const queue = new WorkQueue({
    clock,
    random,
    backoff: { firstMs: 10, capMs: 80 },
    onError() {},
    async handle(key) {
      runs.push(`${key}@${clock.now()}`);
      return handle(key, clock);
    },
  });
  return { clock, runs, queue };
}

const fail = () => Promise.reject(new Error("no"));

test("a key added many times during its run earns one more run, and other keys do not wait", () => {
  const { clock, runs, queue } = queueOf((_, clock) => clock.sleep(5));
  queue.add("a");
  clock.advance(1);
  for (const key of "aaab") queue.add(key);
  clock.advance(100);
  expect(runs).toEqual(["a@0", "b@1", "a@5"]);
});

test("failures back off, doubling up to the cap, however often the key is added", () => {
  const { clock, runs, queue } = queueOf(fail);
  for (let ms = 0; ms < 250; ms++) {
    queue.add("a");
    clock.advance(1);
  }
  expect(runs).toEqual(["a@0", "a@10", "a@30", "a@70", "a@150", "a@230"]);
});

test("jitter shortens a delay by up to a quarter", () => {
  const { clock, queue } = queueOf(fail, () => 1);
  queue.add("a");
  clock.advance(0);
  expect(queue.backoffMs("a")).toBe(7.5);
});

test("retryNow forgets the failures, also that of a run in progress", () => {
  const { clock, runs, queue } = queueOf((_, clock) => clock.sleep(5).then(fail));
  queue.add("a");
  clock.advance(42);
  queue.retryNow("a");
  clock.advance(20);
  expect(runs).toEqual(["a@0", "a@15", "a@40", "a@45", "a@60"]);
});

test("asking to be called again keeps the failures; succeeding forgets them", () => {
  const script = [fail, () => ({ againInMs: 1 }), fail, () => undefined, fail, () => undefined];
  const { clock, runs, queue } = queueOf(() => script.shift()());
  queue.add("a");
  clock.advance(100);
  queue.add("a");
  clock.advance(100);
  expect(runs).toEqual(["a@0", "a@10", "a@11", "a@31", "a@100", "a@110"]);
});

test("stop waits for the run in progress and leaves no timer", async () => {
  const { clock, runs, queue } = queueOf((key, clock) => (key === "slow" ? clock.sleep(5) : fail()));
  queue.add("slow");
  queue.add("failing");
  clock.advance(1);
  let stopped = false;
  const stopping = queue.stop().then(() => {
    stopped = true;
  });
  queue.add("late");
  clock.advance(1);
  expect(stopped).toBe(false);
  clock.advance(3);
  await stopping;
  expect(clock.pending).toBe(0);
  expect(runs).toEqual(["slow@0", "failing@0"]);
});

test("a run that fails after retryNow is repeated at once", () => {
  const [clock, gate] = [new FakeClock(), Promise.withResolvers()];
  let runs = 0;
  const queue = new WorkQueue({ clock, handle: async () => (++runs === 1 ? gate.promise : undefined), onError() {} });
  queue.add();
  clock.advance(0);
  queue.retryNow();
  gate.reject(new Error("from before"));
  clock.advance(0);
  expect(runs).toBe(2);
});
