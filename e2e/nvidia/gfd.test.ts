// `as gpu-feature-discovery` on the mock library. It needs a C compiler, but no cluster.
import { expect, test } from "bun:test";
import { existsSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs";
import { releaseMarkIn } from "../../src/sources/nvidia/release-mark.ts";
import { eventually } from "../../src/testing/eventually.ts";
import { scratchDirectory, spawnCli, write } from "../../src/testing/fixtures.ts";
import { labels, migLabels, parseFeatures, wholeGpuLabels } from "../../src/testing/nvidia/labels.ts";
import { MIG, MockNvml } from "./mock-nvml.ts";

const nvmlLabels = (more) => wholeGpuLabels(8, { "gpu.memory": "40959", ...more });
const SLICED = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}";

async function machine() {
  const root = scratchDirectory();
  const nvml = new MockNvml(`${root}/nvml`);
  await nvml.install(`${root}/usr/lib64`);
  const output = `${root}/features.d/gfd`;
  const directories = { sys: `${root}/sys`, runtime: `${root}/run` };
  const env = {
    DEVPLUGD_CONFIG: write(`${root}/devplugd.yaml`, JSON.stringify({ directories })),
    CONTAINER_DRIVER_ROOT: root,
    USE_NODE_FEATURE_API: "false",
    GFD_OUTPUT_FILE: output,
  };
  const start = (...args) => spawnCli(["as", "gpu-feature-discovery", ...args], { env });
  const written = () => parseFeatures(readFileSync(output, "utf8"));
  return {
    root,
    nvml,
    output,
    start,
    written,
    has: (some) => eventually(() => expect(written()).toMatchObject(labels(some))),
  };
}

test("one shot writes the vendor's labels, and leaves the file", async () => {
  const { root, nvml, output, start, written } = await machine();
  nvml.set("mig-1", MIG["1g.5gb"], MIG["1g.5gb"]);
  nvml.set("clique-0");
  const file = write(
    `${root}/config.yaml`,
    `flags: {migStrategy: mixed, gfd: {oneshot: true, machineTypeFile: ${write(`${root}/type`, "My Box\n")}}}`,
  );
  expect(await start("--config-file", file).finished).toMatchObject({ status: 0, stderr: "" });
  expect(written()).toEqual(
    nvmlLabels({
      "gfd.timestamp": expect.stringMatching(/^\d{10}$/),
      "gpu.machine": "My-Box",
      "gpu.clique": "ab010203-0405-0607-0809-0a0b0c0d0e0f.7",
      "mig.strategy": "mixed",
      ...migLabels("mig-1g.5gb", 2),
    }),
  );
  expect(statSync(output).mode & 0o777).toBe(0o644);
  const { stdout } = await start("--oneshot", "--no-timestamp", "-o", "").finished;
  expect(parseFeatures(stdout)).toEqual(nvmlLabels({ "gpu.clique": expect.any(String) }));
});

test("labels follow the hardware, a moved config link and a SIGHUP, and go at exit", async () => {
  const { root, nvml, output, start, has } = await machine();
  const [link, sliced] = [`${root}/config.yaml`, write(`${root}/sliced`, SLICED)];
  symlinkSync("/dev/null", link);
  const gfd = start("--config-file", link, "--sleep-interval=200ms");
  await has({ "gpu.count": "8", "gpu.replicas": "1" });
  await eventually(() => expect(nvml.isOpen).toBe(false));
  nvml.set("lost-2");
  await has({ "gpu.count": "7" });
  rmSync(link);
  symlinkSync(sliced, link);
  await has({ "gpu.product": "NVIDIA-A100-SHARED", "gpu.replicas": "3" });
  write(sliced, "sharing: [");
  gfd.child.kill("SIGHUP");
  await eventually(() => expect(gfd.output.stderr).toContain("the last good config stays in use"));
  write(sliced, SLICED.replace("3", "5"));
  gfd.child.kill("SIGHUP");
  await has({ "gpu.replicas": "5" });
  gfd.child.kill();
  expect((await gfd.finished).status).toBe(0);
  expect(existsSync(output)).toBe(false);
});

test("a missing driver ends it, unless it is told to go on", async () => {
  const { nvml, start, written, has } = await machine();
  nvml.set("no-driver");
  expect(await start().finished).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("the driver is not loaded"),
  });
  start("--fail-on-init-error=false", "--no-timestamp", "--sleep-interval", "0.2s");
  await eventually(() => expect(written()).toEqual(labels({ "vgpu.present": "false" })));
  nvml.clear("no-driver");
  await has({ "gpu.count": "8" });
});

test("if it starts while the GPUs are released, it waits for them", async () => {
  const { root, start, has } = await machine();
  const mark = write(releaseMarkIn({ runtime: `${root}/run` }));
  const running = start();
  await eventually(() => expect(running.output.stderr).toContain("the labels stay as they are"));
  rmSync(mark);
  await has({ "gpu.count": "8" });
});

test.each([
  ["--sleep-interval=60", "expected a duration such as 60s"],
  ["--use-node-feature-api", "--node-name: a NodeFeature needs it"],
  ["--device-discovery-strategy=vfio", "vfio is not supported"],
])("%s is refused", async (flag, message) => {
  expect(await (await machine()).start(flag).finished).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(message),
  });
});
