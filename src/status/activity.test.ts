import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { recordLog } from "../testing/fixtures.ts";
import { Activity } from "./activity.ts";

test("a refused allocation is a problem until one succeeds, or for five minutes after the last", () => {
  const [clock, { log, problems }] = [new FakeClock(), recordLog()];
  const { onAllocate } = new Activity({ clock, log, problems });
  const problemsAfter = (minutes) => clock.advance(minutes * 60_000) ?? problems.list().length;
  onAllocate("a.com/b", ["x"], "no such device");
  expect(problemsAfter(4)).toBe(1);
  onAllocate("a.com/b", ["x"], "no such device");
  expect([problemsAfter(4), problemsAfter(1)]).toEqual([1, 0]);
  onAllocate("a.com/b", ["x"], "no such device");
  onAllocate("a.com/b", ["y"]);
  expect([problemsAfter(0), clock.pending]).toEqual([0, 0]);
});
