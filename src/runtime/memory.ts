import type { Cancel, Clock } from "./clock.ts";

const CHECK_MS = 5000;
const GROWTH_BYTES = 1.5 * 1024 * 1024;

/**
 * Runs the garbage collector when resident memory has grown. The systemd unit turns off Bun's own timer for that, which costs
 * idle CPU. Without either, the garbage of a kubelet restart would stay until the heap has doubled.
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
