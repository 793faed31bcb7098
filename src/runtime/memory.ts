import type { Cancel, Clock } from "./clock.ts";
import { isOutOfDescriptors, OUT_OF_DESCRIPTORS } from "./descriptors.ts";
import type { Problems } from "./problems.ts";

const CHECK_MS = 5000;
const GROWTH_BYTES = 1.5 * 1024 * 1024;

/**
 * Runs the garbage collector when resident memory has grown. The systemd unit turns off Bun's own timer for that, which costs
 * idle CPU. Without either, the garbage of a kubelet restart would stay until the heap has doubled.
 */
export function collectAfterGrowth(clock: Clock, problems: Problems): Cancel {
  let floor = residentBytes() ?? 0;
  let cancel = clock.after(CHECK_MS, function check() {
    const resident = residentBytes();
    // That read needs a descriptor, so it is also the regular check that the agent has one left.
    const isExhausted = resident === undefined && isOutOfDescriptors();
    problems.set("descriptors", undefined, isExhausted ? [`the agent ${OUT_OF_DESCRIPTORS}`] : []);
    floor = Math.min(floor, resident ?? floor);
    if (resident !== undefined && resident > floor + GROWTH_BYTES) {
      Bun.gc(true);
      floor = residentBytes() ?? resident;
    }
    cancel = clock.after(CHECK_MS, check);
  });
  return () => cancel();
}

/** Undefined if /proc cannot be read. */
export function residentBytes(): number | undefined {
  try {
    return process.memoryUsage.rss();
  } catch {
    return undefined;
  }
}
