import type { Cancel, Clock } from "./clock.ts";

const CHECK_MS = 5000;
const GROWTH_BYTES = 1.5 * 1024 * 1024;

/**
 * Stands in for Bun's own collection timer, which the unit turns off because it costs CPU while nothing happens.
 * Left alone, the collector lets a burst's garbage, such as a kubelet restart's, stay until the heap has doubled.
 */
export function collectAfterGrowth(clock: Clock): Cancel {
  let floor = process.memoryUsage.rss();
  let cancel = clock.after(CHECK_MS, function check() {
    floor = Math.min(floor, process.memoryUsage.rss());
    if (process.memoryUsage.rss() > floor + GROWTH_BYTES) {
      Bun.gc(true);
      floor = process.memoryUsage.rss();
    }
    cancel = clock.after(CHECK_MS, check);
  });
  return () => cancel();
}
