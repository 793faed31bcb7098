import { expect, test } from "bun:test";
import { readFileSync, rmSync } from "node:fs";
import { eventually } from "../../testing/eventually.ts";
import { plug, write } from "../../testing/fixtures.ts";
import { GPU, uuid } from "../../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../testing/nvidia/gpu-node.ts";
import { stripContainerPathRoot } from "./spec-changes.ts";

const ROOT = "/x86_64-bottlerocket-linux-gnu/sys-root";
const editsUnder = (inside) => ({
  deviceNodes: [{ path: `${inside}/dev/nvidia0`, ...(!inside && { hostPath: `${ROOT}/dev/nvidia0` }) }],
  mounts: [
    { hostPath: `${ROOT}/usr/lib/a.so`, containerPath: `${inside}/usr/lib/a.so` },
    { hostPath: `${ROOT}-2/b`, containerPath: `${ROOT}-2/b` },
  ],
  hooks: [
    {
      hookName: "createContainer",
      path: `${ROOT}/ctk`,
      args: [`${inside}/a::${inside}/b`, `--folder=${inside || "/"}`],
    },
    { hookName: "createRuntime", args: [`${ROOT}/a`] },
  ],
});

async function served(edits, cdi = {}, prepare = () => {}, { common, version, ...more } = {}) {
  const node = await GpuNode.withSmi(1);
  const hookPath = node.host.installCtk({ gpu: { [uuid(0)]: edits, common } }, version);
  const nvidia = { ...more, ...prepare(node.host) };
  const agent = await node.serve({
    nvidia: { listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi"), ...cdi }, ...nvidia },
  });
  await node.holds(GPU, [uuid(0)]);
  return {
    node,
    agent,
    hookPath,
    spec: () => JSON.parse(readFileSync(node.path("cdi/k8s.device-plugin.nvidia.com-gpu.json"), "utf8")),
  };
}

test("containerPathRoot is taken off what a container sees, at a path boundary, and stays on the host's paths", async () => {
  const { spec } = await served(editsUnder(ROOT), { containerPathRoot: `${ROOT}/` });
  expect(spec().devices[0].containerEdits).toEqual(editsUnder(""));
});

test.each(["", "/"])("a containerPathRoot of %j changes nothing", (root) => {
  const spec = { containerEdits: editsUnder(ROOT), devices: [] };
  stripContainerPathRoot(spec, root);
  expect(spec.containerEdits).toEqual(editsUnder(ROOT));
});

test("of several specs in a row, the one of the kind asked for is written", async () => {
  const { spec } = await served({}, {}, (host) => {
    const other = JSON.stringify({ cdiVersion: "0.5.0", kind: "other/gpu", devices: [{ name: "0" }] }, undefined, 2);
    const path = host.path("ctk/--class=gpu");
    write(path, `${other}${readFileSync(path, "utf8")}\n${other}`);
  });
  expect(spec().kind).toBe("k8s.device-plugin.nvidia.com/gpu");
});

test("the spec is written again when a control node appears", async () => {
  const { node, spec } = await served({});
  const edits = { deviceNodes: [{ path: "/dev/nvidia-uvm" }] };
  node.host.installCtk({ gpu: { [uuid(0)]: edits } });
  plug(node.host.path("dev/nvidia-uvm"));
  await eventually(() => expect(spec().devices[0].containerEdits).toEqual(edits));
});

test("resources that share a spec, and differ in their IMEX channels, do not keep rewriting it", async () => {
  const node = await GpuNode.withSmi(2);
  const hookPath = node.host.installCtk({ gpu: { [uuid(0)]: {}, [uuid(1)]: {} }, "imex-channel": { 0: {} } });
  plug(node.host.path("dev/nvidia-caps-imex-channels/channel0"));
  const shared = { listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi") } };
  await node.serve(
    { nvidia: { ...shared, gpus: ["0"], imex: { channels: [0] } } },
    { name: "nvidia.com/other", nvidia: { ...shared, gpus: ["1"] } },
  );
  await node.holds(GPU, [uuid(0)]);
  await node.holds("nvidia.com/other", [uuid(1)]);
  // The second resource's scan may add one run for the GPUs.
  await Bun.sleep(300);
  expect(node.host.ctkCalls().filter((call) => call.includes("--class=gpu")).length).toBeLessThanOrEqual(2);
});

const onFile = (minor) => ({ deviceNodes: [{ path: `/dev/nvidia${minor}` }] });

test.each([
  ["uuid", { [uuid(0)]: onFile(0), [uuid(1)]: onFile(0) }],
  ["index", { [uuid(0)]: onFile(0), 0: onFile(0), 1: onFile(1) }],
  ["index", { [uuid(0)]: onFile(0), 0: onFile(0), [uuid(1)]: onFile(1), 1: onFile(2) }],
])(
  "if nvidia-ctk fails, an old spec serves only the GPUs that it still names rightly (%s, case %#)",
  async (idStrategy, edits) => {
    const node = await GpuNode.withSmi(2);
    const hookPath = node.host.installCtk({ gpu: edits });
    const old = node.host.path("ctk/--class=gpu");
    write(node.path("cdi/k8s.device-plugin.nvidia.com-gpu.json"), readFileSync(old, "utf8"));
    rmSync(old);
    await node.serve({
      nvidia: { idStrategy, listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi") } },
    });
    await node.holds(GPU, [uuid(0)]);
  },
);

const hook = (name, ...args) => ({ hookName: "createContainer", args: ["nvidia-ctk", "hook", name, ...args] });

test("create-lib-symlinks links each driver library into the tesla directory, and is not asked of the tool", async () => {
  const paths = [
    `${ROOT}/usr/lib/libcuda.so.570.86.15`,
    `${ROOT}/usr/lib/nvidia/tesla/libthere.so.1`,
    "/usr/bin/nvidia-smi",
  ];
  const common = { mounts: paths.map((path) => ({ hostPath: path, containerPath: path })) };
  const { node, spec, hookPath } = await served(
    {},
    { enableHooks: "create-lib-symlinks", containerPathRoot: ROOT },
    undefined,
    { common },
  );
  const link = "/usr/lib/libcuda.so.570.86.15::/usr/lib/nvidia/tesla/libcuda.so.570.86.15";
  expect(spec().containerEdits.hooks).toEqual([{ ...hook("create-symlinks", "--link", link), path: hookPath }]);
  expect(node.host.ctkCalls().join()).not.toContain("create-lib-symlinks");
});

test("an old nvidia-ctk gets only the flags that it has, and the warnings name the version needed", async () => {
  const cdi = { disableHooks: "enable-cuda-compat", featureFlags: "some-flag" };
  const common = { hooks: [hook("enable-cuda-compat"), hook("update-ldcache")] };
  const { node, agent, spec } = await served({}, cdi, undefined, { common, version: "1.17.8", features: "gds" });
  expect(spec().containerEdits.hooks).toEqual([hook("update-ldcache")]);
  expect(node.host.ctkCalls().join()).not.toMatch(/-hook=|--feature-flag|gds/);
  await agent.logs("--feature-flag=some-flag is left out: it takes nvidia-ctk 1.18, and this is 1.17.8");
  await agent.logs("the mode gds takes nvidia-ctk 1.18, and this is 1.17.8");
});

test.each([
  ["1.18.2", false],
  ["1.19.0", true],
])("once a GPU is lost, nvidia-ctk %s is given the others' IDs: %p", async (version, isGiven) => {
  const node = await GpuNode.withSmi([{}, { memoryMiB: "GPU is lost" }]);
  const hookPath = node.host.installCtk({ gpu: { [uuid(0)]: {} } }, version);
  await node.serve({ nvidia: { listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi") } } });
  await node.holds(GPU, [uuid(0)]);
  expect(
    node.host
      .ctkCalls()
      .join()
      .includes(`--device-id=${uuid(0)}`),
  ).toBe(isGiven);
});

test("without nvidia-ctk, another listed strategy serves, and replies name no CDI device", async () => {
  const node = await GpuNode.withSmi(1);
  const cdi = { hookPath: node.host.path("usr/bin/nvidia-ctk"), directory: node.path("cdi") };
  const agent = await node.serve({ nvidia: { listStrategy: ["envvar", "cdi-cri", "cdi-annotations"], cdi } });
  await node.holds(GPU, [uuid(0)]);
  await agent.logs("GPU 0 is served without CDI");
  expect(await node.reply([uuid(0)])).toEqual({ envs: { NVIDIA_VISIBLE_DEVICES: uuid(0) } });
});

test("a driver that is mounted elsewhere is read there, and replies and specs name the host's paths", async () => {
  const HOST = "/run/nvidia/driver";
  const mountedAt = (root) => ({ mounts: [{ hostPath: `${root}/usr/lib/a.so`, containerPath: "/usr/lib/a.so" }] });
  const { node, spec } = await served({}, {}, (host) => {
    host.installCtk({ gpu: { [uuid(0)]: mountedAt(host.root) } });
    plug(host.path("dev/nvidiactl"));
    return { driverRoot: HOST, driverMount: host.root, listStrategy: ["envvar", "cdi-cri"], passDeviceSpecs: true };
  });
  expect(node.host.ctkCalls()[0]).toContain(`--driver-root=${node.host.root} --dev-root=${node.host.root}`);
  expect(spec().devices[0].containerEdits).toEqual(mountedAt(HOST));
  expect((await node.reply([uuid(0)])).devices).toEqual(
    ["/dev/nvidiactl", "/dev/nvidia0"].map((path) => `${HOST}${path}:${path}:rw`),
  );
});
