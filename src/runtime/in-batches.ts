/** About a millisecond of work. */
const BATCH_SIZE = 32;

/** Maps a list in batches, and yields to the event loop between them so that kubelet's calls are answered. */
export async function inBatches<T, U>(items: readonly T[], work: (item: T) => U | Promise<U>): Promise<U[]> {
  const results: U[] = [];
  for (let start = 0; start < items.length; start += BATCH_SIZE) {
    if (start > 0) await new Promise(setImmediate);
    results.push(...(await Promise.all(items.slice(start, start + BATCH_SIZE).map(work))));
  }
  return results;
}
