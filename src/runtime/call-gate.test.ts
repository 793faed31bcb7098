import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { CallGate } from "./call-gate.ts";

function setUp() {
  const clock = new FakeClock();
  const gate = new CallGate(clock);
  const started = [];
  /** Starts a call that answers when it is told to, or after `takesMs`. */
  function call(path, takesMs) {
    const { promise, resolve } = Promise.withResolvers();
    const state = { outcome: "pending", answer: resolve };
    const operation = () => {
      started.push(path);
      if (takesMs === 0) resolve();
      else if (takesMs) clock.after(takesMs, resolve);
      return promise;
    };
    gate.run(path, operation).then(
      () => Object.assign(state, { outcome: "answered" }),
      ({ message }) => Object.assign(state, { outcome: message }),
    );
    return state;
  }
  return { clock, gate, started, call };
}

test("a call that hangs fails by name, and later ones on or below its path fail without being started", async () => {
  const { clock, gate, started, call } = setUp();
  let recoveries = 0;
  gate.onRecovery(() => recoveries++);
  const hung = call("/mnt/far");
  await clock.advance(1100);
  const later = ["/mnt/far", "/mnt/far/a/b", "/mnt/farther", "/mnt"].map((path) => call(path, 0));
  await clock.advance(0);
  const refused = "/mnt/far does not answer";
  expect([hung, ...later].map(({ outcome }) => outcome)).toEqual([refused, refused, refused, "answered", "answered"]);
  expect(started).toEqual(["/mnt/far", "/mnt/farther", "/mnt"]);

  hung.answer();
  await clock.advance(0);
  const again = call("/mnt/far/a/b", 0);
  await clock.advance(0);
  expect([recoveries, again.outcome]).toEqual([1, "answered"]);
});

test.each([
  ["thousands of paths under one dead mount", 3000, (index) => `/mnt/far/${index}/tty`],
  ["many dead mounts", 200, (index) => `/mnt/far${index}`],
])("a healthy call gets past %s before any has failed", async (_, length, pathOf) => {
  const { clock, started, call } = setUp();
  const hung = Array.from({ length }, (_, index) => call(pathOf(index)));
  const healthy = call("/mnt/near/tty", 0);
  await clock.advance(600);
  expect([healthy.outcome, hung[0].outcome]).toEqual(["answered", "pending"]);
  await clock.advance(2000);
  expect(hung.filter(({ outcome }) => !outcome.endsWith("does not answer"))).toEqual([]);
  expect(started.length).toBeLessThan(512);
});

test("a file system that takes seconds for each call works after the first", async () => {
  const { clock, call } = setUp();
  const first = call("/mnt/slow/a", 3000);
  await clock.advance(3100);
  const rest = Array.from({ length: 20 }, (_, index) => call(`/mnt/slow/${index}/b`, 3000));
  await clock.advance(3500);
  expect(first.outcome).toBe("/mnt/slow/a does not answer");
  expect(new Set(rest.map(({ outcome }) => outcome))).toEqual(new Set(["answered"]));
});

test("the time that the process was stopped does not count, and an idle gate has no timer", async () => {
  let now = 0;
  const timers = [];
  const gate = new CallGate({ now: () => now, after: (_, callback) => timers.push(callback) });
  const { promise, resolve } = Promise.withResolvers();
  const result = gate.run("/dev/tty0", () => promise);
  now += 60_000;
  timers.pop()();
  resolve("answer");
  expect(await result).toBe("answer");
  await Bun.sleep(0);
  timers.pop()();
  expect(timers).toEqual([]);
});
