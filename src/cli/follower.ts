import type { SettingsFollower } from "../vendors/vendor.ts";
import { printWarnings } from "./output.ts";

const POLL_MS = 20;
/** An API server that answers within this time causes no warning. */
const QUIET_POLLS = 50;

/** Waits until it is known which file applies. Exiting instead would keep the unit down once the cause has gone. */
export async function untilChosen(follower: SettingsFollower): Promise<void> {
  let told: string | undefined;
  for (let polls = 0, cause = follower.waitingFor; cause; polls++, cause = follower.waitingFor) {
    const isLate = polls >= QUIET_POLLS;
    if (isLate && cause !== told) printWarnings([`waiting: ${cause}`]);
    if (isLate) told = cause;
    await Bun.sleep(isLate ? 10 * POLL_MS : POLL_MS);
  }
}
