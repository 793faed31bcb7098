import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { FakeApi } from "../testing/fake-api.ts";
import { FakeClock } from "../testing/fake-clock.ts";
import { recordLog } from "../testing/fixtures.ts";
import { Election } from "./leader.ts";

function race(fates) {
  const clock = new FakeClock();
  const api = new FakeApi(clock);
  const leaders = new Set();
  const elections = fates.map((fate, index) => {
    const identity = `process-${index}`;
    const lead = () => {
      leaders.add(identity);
      return { stop: async () => leaders.delete(identity) };
    };
    const client = api.client(() => fate(clock.now()));
    return new Election({ ...recordLog(), client, clock, lease: { name: "lease" }, identity, lead });
  });
  return { clock, leaders, elections };
}

test("whatever is lost or late, there are never two leaders, and there is one once the network heals", () => {
  const PERIOD_MS = 7000;
  const period = fc.record({ delayMs: fc.nat(1400), lose: fc.constantFrom(undefined, "request", "reply") });
  const schedule = fc.array(period, { minLength: 20, maxLength: 20 });
  fc.assert(
    fc.property(fc.tuple(schedule, schedule, schedule), (schedules) => {
      const { clock, leaders } = race(schedules.map((periods) => (now) => periods[Math.floor(now / PERIOD_MS)] ?? {}));
      clock.advance(20 * PERIOD_MS + 25_000, () => expect(leaders.size).toBeLessThan(2));
      expect(leaders.size).toBe(1);
    }),
    { seed: 6, numRuns: 50 },
  );
});

test("a leader that is cut off gives up before it is replaced", () => {
  const { clock, leaders } = race([(now) => (now > 1000 ? { lose: "request" } : {}), () => ({})]);
  const after = (ms) => {
    clock.advance(ms);
    return [...leaders];
  };
  expect([after(9000), after(5000), after(6000)]).toEqual([["process-0"], [], ["process-1"]]);
});

test("a leader that stops is succeeded in one round", () => {
  const { clock, leaders, elections } = race([() => ({}), () => ({})]);
  clock.advance(5000);
  void elections[0].stop();
  clock.advance(2100);
  expect([...leaders]).toEqual(["process-1"]);
});
