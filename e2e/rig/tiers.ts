import { test } from "bun:test";

/** A test that mostly waits for a timer. Only `bun run test:cluster:all` runs it. */
export const slowTest: typeof test = test.skipIf(!process.env.SLOW_TESTS);
