import type { Cancel, Clock } from "./clock.ts";
import { isOutOfDescriptors, OUT_OF_DESCRIPTORS } from "./descriptors.ts";
import type { Problems } from "./problems.ts";

const CHECK_MS = 5000;
const GROWTH_BYTES = 1.5 * 1024 * 1024;
/** Code that has not run for this long, such as that of the start, is freed by a second pass. */
const CODE_AGE_MS = 15_000;

/**
 * Runs the garbage collector when resident memory has grown. The systemd unit turns off Bun's own timer for that, which costs
 * idle CPU. Without either, the garbage of a kubelet restart would stay until the heap has doubled.
 */
export function collectAfterGrowth(clock: Clock, problems: Problems): Cancel {
  let floor = 0;
  let secondPassAt = Infinity;
  let cancel = clock.after(CHECK_MS, function check() {
    const resident = residentBytes();
    // That read needs a descriptor, so it is also the regular check that the agent has one left.
    const isExhausted = resident === undefined && isOutOfDescriptors();
    problems.set("descriptors", undefined, isExhausted ? [`the agent ${OUT_OF_DESCRIPTORS}`] : []);
    floor = Math.min(floor, resident ?? floor);
    const hasGrown = resident !== undefined && resident > floor + GROWTH_BYTES;
    if (hasGrown || clock.now() >= secondPassAt) {
      Bun.gc(true);
      [floor, secondPassAt] = [residentBytes() ?? floor, hasGrown ? clock.now() + CODE_AGE_MS : Infinity];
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
