import { Agent } from "../agent.ts";
import { type Config, offersAnything } from "../config/config.ts";
import { configFilesOrigin } from "../config/load.ts";
import { type ConfigOrigin, loadAtStart } from "../config/origin.ts";
import { Reloader } from "../config/reloader.ts";
import { errorOf } from "../config/selection.ts";
import type { Services } from "../features.ts";
import { systemClock } from "../runtime/clock.ts";
import { isDenied, messageOf } from "../runtime/errors.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { createLog, type Log, type LogFormat, type LogLevel } from "../runtime/log.ts";
import { collectAfterGrowth } from "../runtime/memory.ts";
import { Problems } from "../runtime/problems.ts";
import { ServiceManager } from "../runtime/systemd.ts";
import { some } from "../runtime/text.ts";
import { VERSION } from "../version.ts";
import type { ExitStatus } from "./output.ts";
import { stopSignal } from "./signals.ts";
import { standbyFor } from "./standby.ts";

const DEVICE_POLL_MS = 25;

export interface RunOptions {
  readonly config?: string;
  readonly logLevel?: LogLevel;
  readonly logFormat?: LogFormat;
  readonly waitForDevices?: number;
}

export function run(options: RunOptions): Promise<ExitStatus> {
  return serve(configFilesOrigin(options.config), options);
}

/** Runs the agent until SIGTERM, SIGINT or SIGQUIT. */
export async function serve(origin: ConfigOrigin, options: RunOptions): Promise<ExitStatus> {
  const stopped = stopSignal();
  // Ignores SIGHUP until the reloader exists; by default it would end the process.
  process.on("SIGHUP", () => {});
  const selection = await loadAtStart(origin);
  const { config } = selection;
  const configError = errorOf(selection);
  // With nothing to serve, only a systemd unit waits for the fix. A vendor mode never does, as a flag may be at fault.
  const waitsForFix = !origin.isVendorMode && process.env.NOTIFY_SOCKET !== undefined;
  if (configError && !offersAnything(config) && !waitsForFix) throw configError;
  const predecessor = Number(process.env.DEVPLUGD_PREDECESSOR) || undefined;
  // The old agent may have a good config that it could not store, or may understand a file that this release does not.
  if (configError && predecessor && !origin.isVendorMode) throw configError;
  const logFor = ({ log }: Config): Log =>
    createLog({ level: options.logLevel ?? log.level, format: options.logFormat ?? log.format });
  let currentLog = logFor(config);
  const log: Log = (...line) => currentLog(...line);
  const problems = new Problems(log);
  const services: Services = {
    clock: systemClock,
    log,
    problems,
    files: new FileWatcher(systemClock, problems),
    isVendorMode: origin.isVendorMode,
  };
  const systemd = new ServiceManager(systemClock, problems);

  log("info", "starting", { version: VERSION, resources: config.resources.length });
  // A successor pings at once, since its predecessor's last ping may be nearly too old.
  systemd.feedWatchdog(predecessor !== undefined);
  const standby = predecessor
    ? standbyFor(predecessor, {
        ...services,
        runtimeDirectory: config.directories.runtime,
        systemd,
        stopSignal: stopped,
      })
    : undefined;
  const agent = await Agent.start(config, services, standby).catch((error: unknown) => {
    throw isDenied(error) && process.getuid?.() !== 0
      ? new Error(`${messageOf(error)}\nThe agent needs root: run it with sudo, or try devplugd demo.`)
      : error;
  });
  const reloader = new Reloader(selection, {
    ...services,
    origin,
    onConfig(next) {
      currentLog = logFor(next);
      log("info", "reloaded the config", { resources: next.resources.length });
      return agent.configure(next);
    },
  });
  agent.onReload = async () => {
    const error = await reloader.reload("asked");
    if (error) throw error;
  };
  process.on("SIGHUP", () => reloader.reload("asked"));
  origin.follow?.(services.files, () => void reloader.reload("asked"));
  const stopCollecting = collectAfterGrowth(systemClock, problems);
  if (!standby) void waitForDevices(agent, services, options.waitForDevices ?? 0).then(() => systemd.ready());

  log("info", "stopping", { cause: await stopped });
  stopCollecting();
  systemd.close();
  reloader.close();
  await agent.stop();
  return 0;
}

/** Waits for held devices to reappear, with a deadline, since kubelet's start may be waiting on it. */
async function waitForDevices(agent: Agent, { clock, log }: Services, limitSeconds: number): Promise<void> {
  if (limitSeconds === 0) return;
  const deadline = clock.now() + limitSeconds * 1000;
  for (let round = 0; ; round++) {
    await Bun.sleep(round === 0 ? 0 : DEVICE_POLL_MS);
    const awaited = [...new Set([...agent.unscannedResources(), ...(await agent.missingDevices())])];
    if (awaited.length === 0) return log("info", "the devices that pods were using are all there");
    if (round === 0) log("info", "waiting for devices before reporting ready", { awaited: some(awaited) });
    if (clock.now() >= deadline) {
      return log("warn", `reporting ready after ${limitSeconds} s without some devices`, { awaited: some(awaited) });
    }
  }
}
