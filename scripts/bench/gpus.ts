import { MockNvml } from "../../e2e/nvidia/mock-nvml.ts";
import { cpuSecondsOf, proportionalMiBOf } from "../../e2e/rig/usage.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { type Bench, percentile, report } from "./figures.ts";

const SETTLE_SECONDS = 30;
const IDLE_SECONDS = 60;

/** No other process runs the executable meanwhile, so that none takes a share of its pages. */
export const gpus: Bench = async (cluster) => {
  const nvml = new MockNvml(cluster.path("/run/nvml"));
  await nvml.install(cluster.path("/usr/local/lib"), { controlSeenAs: "/run/nvml", defines: ["FULL_WAITS"] });
  await cluster.run("ldconfig");
  await cluster.override(
    "devplugd",
    "[Service]\nExecStart=\nExecStart=/usr/local/bin/devplugd as nvidia-device-plugin",
  );
  await cluster.systemctl("restart", "devplugd");
  await eventually(async () => {
    if ((await cluster.held("nvidia.com/gpu")).length !== 8) throw new Error("kubelet does not have the 8 GPUs");
  });
  await Bun.sleep(SETTLE_SECONDS * 1000);
  const before = cpuSecondsOf(cluster, "devplugd");
  const samples: number[] = [];
  for (let second = 0; second < IDLE_SECONDS; second++) {
    await Bun.sleep(1000);
    samples.push(proportionalMiBOf(cluster, "devplugd"));
  }
  const share = (100 * (cpuSecondsOf(cluster, "devplugd") - before)) / IDLE_SECONDS;
  report(
    "Idle with 8 GPUs, the unit's PSS, median / most MiB",
    [percentile(samples, 0.5), Math.max(...samples)].map((one) => one.toFixed(1)).join(" / "),
  );
  report("Idle with 8 GPUs, share of a core", `${share.toFixed(3)} %`);
  await cluster.systemctl("stop", "devplugd");
  await cluster.override("devplugd");
};
