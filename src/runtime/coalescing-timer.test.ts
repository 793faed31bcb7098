import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { CoalescingTimer } from "./coalescing-timer.ts";

test("a timer fires once for a burst, at the first time set, and never after it is closed", () => {
  const [clock, fired] = [new FakeClock(), []];
  const timer = new CoalescingTimer(clock, () => fired.push(clock.now()));
  for (const delayMs of [10, 5, 20]) timer.set(delayMs);
  clock.advance(100);
  timer.set(10);
  clock.advance(100);
  timer.set(10);
  timer.close();
  timer.set(10);
  clock.advance(100);
  expect(fired).toEqual([10, 110]);
});
