import { type Agent, type Services, startAgent } from "../agent.ts";
import type { Config } from "../config/config.ts";
import { loadConfig } from "../config/load.ts";
import { systemClock } from "../runtime/clock.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { createLog, type LogFormat, type LogLevel } from "../runtime/log.ts";
import { Problems } from "../runtime/problems.ts";
import { ServiceManager } from "../runtime/systemd.ts";
import { some } from "../runtime/text.ts";
import { VERSION } from "../version.ts";
import type { ExitStatus } from "./program.ts";

const AWAIT_POLL_MS = 25;

export interface RunOptions {
  readonly config?: string;
  readonly logLevel?: LogLevel;
  readonly logFormat?: LogFormat;
  readonly waitForDevices?: number;
}

export async function run(options: RunOptions): Promise<ExitStatus> {
  return serve(loadConfig(options.config), options);
}

export async function serve(
  config: Config,
  options: RunOptions,
  warnings: readonly string[] = [],
): Promise<ExitStatus> {
  const stopSignal = new Promise<string>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT", "SIGQUIT"]) process.on(signal, () => resolve(signal));
  });
  const log = createLog({
    level: options.logLevel ?? config.log.level,
    format: options.logFormat ?? config.log.format,
  });
  const problems = new Problems(log);
  const services: Services = { clock: systemClock, log, problems, files: new FileWatcher(systemClock, problems) };
  const systemd = new ServiceManager(systemClock, problems);

  log("info", "starting", { version: VERSION, resources: config.resources.length });
  problems.set("translation", undefined, warnings);
  const agent = await startAgent(config, services);
  systemd.feedWatchdog();
  void waitForDevices(agent, services, options.waitForDevices ?? 0).then(() => systemd.ready());

  log("info", "stopping", { cause: await stopSignal });
  systemd.close();
  await agent.stop();
  return 0;
}

/** Bounded, because kubelet's start may be waiting on it. */
async function waitForDevices(agent: Agent, { clock, log }: Services, limitSeconds: number): Promise<void> {
  if (limitSeconds === 0) return;
  const deadline = clock.now() + limitSeconds * 1000;
  for (let round = 0; ; round++) {
    await Bun.sleep(round === 0 ? 0 : AWAIT_POLL_MS);
    const awaited = agent.awaited();
    if (awaited.length === 0) return log("info", "the devices that pods held are all there");
    if (round === 0) log("info", "waiting for devices before reporting ready", { awaited: some(awaited) });
    if (clock.now() >= deadline) {
      return log("warn", `reporting ready after ${limitSeconds} s without some devices`, { awaited: some(awaited) });
    }
  }
}
