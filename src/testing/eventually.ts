const POLL_MS = 20;

/** Retries until `check` stops throwing. The limit only ends a test that has already failed; it measures nothing. */
export async function eventually<T>(check: () => T | Promise<T>, limitMs = 20_000): Promise<T> {
  const deadline = performance.now() + limitMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
    }
    await Bun.sleep(POLL_MS);
  }
}
