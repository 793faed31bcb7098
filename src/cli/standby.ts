import type { Standby } from "../agent.ts";
import type { Services } from "../features.ts";
import { Predecessor } from "../runtime/predecessor.ts";
import { postponeChangesUntil } from "../runtime/stored-file.ts";
import type { ServiceManager } from "../runtime/systemd.ts";
import { some } from "../runtime/text.ts";
import { askAgents } from "../status/control.ts";

const SCAN_LIMIT_MS = 20_000;
const SCAN_POLL_MS = 10;

export interface StandbyOptions extends Services {
  readonly runtimeDirectory: string;
  readonly systemd: ServiceManager;
  readonly stopSignal: Promise<string>;
}

/** The new agent's part in a handover: it reports ready once it has scanned, and waits until process `pid` lets go. */
export function standbyFor(pid: number, options: StandbyOptions): Standby {
  const { runtimeDirectory, systemd, stopSignal, clock, log } = options;
  const predecessor = new Predecessor(pid, runtimeDirectory);
  postponeChangesUntil(predecessor.gone);

  async function untilScanned(unscanned: () => string[]): Promise<void> {
    // Only what the old agent has a list for is waited for, or one hung resource would rule out every upgrade.
    const [report] = await askAgents(runtimeDirectory, "status", pid).catch(() => []);
    if (!report) return;
    const unlisted = new Set(report.resources.flatMap(({ name, state }) => (state === "scanning" ? name : [])));
    const deadline = clock.now() + SCAN_LIMIT_MS;
    while (!predecessor.isGone) {
      const awaited = unscanned().filter((name) => !unlisted.has(name));
      if (awaited.length === 0) return;
      if (clock.now() >= deadline) {
        throw new Error(`cannot take over: no scan of ${some(awaited)} has succeeded in ${SCAN_LIMIT_MS / 1000} s`);
      }
      await Bun.sleep(SCAN_POLL_MS);
    }
  }

  async function standBy(unscanned: () => string[]): Promise<void> {
    await untilScanned(unscanned);
    log("info", "ready to take over", { from: pid });
    await systemd.ready();
    await predecessor.gone;
  }

  const stopped = async (): Promise<never> => {
    throw new Error(`stopped by ${await stopSignal} before taking over`);
  };
  return (unscanned) => Promise.race([standBy(unscanned), stopped()]);
}
