import { expect, test } from "bun:test";
import { FakeClock } from "../testing/fake-clock.ts";
import { Semaphore } from "./semaphore.ts";

test("jobs take turns in order; one that fails or gives up waiting loses no turn", () => {
  const [clock, semaphore, impatient] = [new FakeClock(), new Semaphore(2), new AbortController()];
  const started = [];
  for (const name of "abcdef") {
    const job = async () => {
      started.push(`${name}@${clock.now()}`);
      await clock.sleep(10);
      if (name === "a") throw new Error("failed");
    };
    semaphore.run(job, name === "c" ? impatient.signal : undefined).catch(() => {});
  }
  impatient.abort();
  clock.advance(100);
  expect(started).toEqual(["a@0", "b@0", "d@10", "e@10", "f@20"]);
});
