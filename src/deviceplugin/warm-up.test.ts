import { expect, test } from "bun:test";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { systemClock } from "../runtime/clock.ts";
import { scratchDirectory } from "../testing/fixtures.ts";
import { warmUp } from "./warm-up.ts";

test("the warm-up completes its calls, and leaves no socket", async () => {
  const directory = scratchDirectory();
  await warmUp(join(directory, "warm-up.sock"), systemClock);
  expect(readdirSync(directory)).toEqual([]);
});
