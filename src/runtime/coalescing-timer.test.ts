import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { CoalescingTimer } from "./coalescing-timer.ts";

test("an alarm rings once for a burst, at the first time set, and never after it is closed", () => {
  const [clock, rings] = [new FakeClock(), []];
  const alarm = new CoalescingTimer(clock, () => rings.push(clock.now()));
  for (const delayMs of [10, 5, 20]) alarm.set(delayMs);
  clock.advance(100);
  alarm.set(10);
  clock.advance(100);
  alarm.set(10);
  alarm.close();
  alarm.set(10);
  clock.advance(100);
  expect(rings).toEqual([10, 110]);
});
