import { expect, test } from "bun:test";
import { Latest } from "./latest.ts";

test("a slow reader skips to the newest value, and an abort ends its wait", async () => {
  const latest = new Latest(1);
  const stop = new AbortController();
  const values = latest.values(stop.signal);
  expect((await values.next()).value).toBe(1);
  latest.set(2);
  latest.set(3);
  expect((await values.next()).value).toBe(3);
  const waiting = values.next();
  stop.abort();
  expect((await waiting).done).toBe(true);
});
