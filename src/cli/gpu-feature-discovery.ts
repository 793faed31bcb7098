import { loadSettings } from "../config/load.ts";
import { systemClock as clock } from "../runtime/clock.ts";
import { messageOf } from "../runtime/errors.ts";
import { FileWatcher } from "../runtime/file-watcher.ts";
import { createLog } from "../runtime/log.ts";
import { Problems } from "../runtime/problems.ts";
import { type Outcome, WorkQueue } from "../runtime/work-queue.ts";
import { readLayout } from "../sources/nvidia/proc.ts";
import { RELEASED, releaseMarkIn } from "../sources/nvidia/release-mark.ts";
import { ConfigFollower } from "../vendors/nvidia/config-follower.ts";
import { Labeller } from "../vendors/nvidia/gfd/labeller.ts";
import { type GfdConfig, gfdConfigOf, gfdSettings } from "../vendors/nvidia/gfd/settings.ts";
import { untilChosen } from "./follower.ts";
import { type ExitStatus, print } from "./output.ts";
import { stopSignal } from "./signals.ts";

const LAYOUT_POLL_MS = 1000;
/** Each pass starts a process, and a timer cannot wait for longer than 24 days. */
const [MIN_INTERVAL_MS, MAX_INTERVAL_MS] = [100, 2 ** 31 - 1];

/** `as gpu-feature-discovery`. Only a failure of the first pass ends it; a later one is tried again. */
export async function gpuFeatureDiscovery(args: readonly string[]): Promise<ExitStatus> {
  const flags = gfdSettings(args, process.env);
  if (flags.requestedText) return void print(...flags.requestedText.split("\n"));
  const problems = new Problems(createLog({ level: "info", format: "text" }));
  const context = { clock, problems, directories: (await loadSettings(process.env.DEVPLUGD_CONFIG)).directories };
  const follower = new ConfigFollower(flags);
  await untilChosen(follower);
  const readConfig = (): GfdConfig => {
    const config = gfdConfigOf(gfdSettings(args, process.env, () => follower.read()));
    problems.set("translation", undefined, config.warnings);
    return config;
  };

  let labeller = new Labeller(readConfig(), context);
  const stopped = stopSignal().then(() => labeller.close());
  let firstPassInMs: number | undefined;
  await Promise.race([stopped, labeller.pass({ isFirst: true })]).catch((error: unknown) => {
    // Released GPUs are no failure: the passes below wait for them.
    if (messageOf(error) !== RELEASED || labeller.config.oneshot) throw error;
    firstPassInMs = 0;
  });
  if (labeller.config.oneshot) return 0;

  let layout = await readLayout("/proc");
  const nextPass = (): Outcome => {
    const { intervalMs } = labeller.config;
    return intervalMs < Infinity
      ? { againInMs: Math.min(Math.max(intervalMs, MIN_INTERVAL_MS), MAX_INTERVAL_MS) }
      : undefined;
  };
  let isReloadDue = false;
  const passes = new WorkQueue<void>({
    clock,
    backoff: { firstMs: 1000, capMs: 60_000 },
    async handle() {
      if (isReloadDue) await reload();
      await labeller.pass({ isFirst: false });
      problems.set("scan", undefined, []);
      return nextPass();
    },
    onError: (_, error) => problems.set("scan", undefined, [`the labels stay as they are: ${messageOf(error)}`]),
  });

  async function reload(): Promise<void> {
    isReloadDue = false;
    try {
      const next = new Labeller(readConfig(), context);
      if (!Bun.deepEquals(next.config.output, labeller.config.output)) await labeller.removeFile();
      labeller = next;
      problems.set("config", undefined, []);
    } catch (error) {
      problems.set("config", undefined, [`the last good config stays in use: ${messageOf(error)}`]);
    }
  }

  const askForReload = (): void => {
    isReloadDue = true;
    passes.retryNow();
  };
  process.on("SIGHUP", askForReload);
  const files = new FileWatcher(clock, problems);
  follower.follow(files, askForReload);
  const markWatch = files.watch((_, polled) => polled || passes.retryNow());
  await markWatch.track((notice) => notice.path(releaseMarkIn(context.directories)));
  const layoutPoll = setInterval(async () => {
    const [before, now] = [layout, await readLayout("/proc")];
    layout = now;
    if (now !== before) passes.retryNow();
  }, LAYOUT_POLL_MS);
  firstPassInMs ??= nextPass()?.againInMs;
  if (firstPassInMs !== undefined) clock.after(firstPassInMs, () => passes.add());

  await stopped;
  clearInterval(layoutPoll);
  await passes.stop();
  await labeller.removeFile();
  return 0;
}
