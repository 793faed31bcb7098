import { describe, expect, test } from "bun:test";
import { existsSync, readFileSync, readlinkSync, rmSync, statSync } from "node:fs";
import { preview } from "../../diagnosis/preview.ts";
import { eventually } from "../../testing/eventually.ts";
import { afterTest, plug, scratchDirectory, write } from "../../testing/fixtures.ts";
import { GPU, uuid, uuids } from "../../testing/nvidia/gpu-host.ts";
import { GpuNode } from "../../testing/nvidia/gpu-node.ts";
import { makeCharLinks } from "./char-links.ts";

const LIST = "/var/run/nvidia-container-devices";
const CHANNEL = "/dev/nvidia-caps-imex-channels/channel0";
const [A, B] = uuids(0, 1);

test("list strategies combine, with replicas merged in the list and repeated in the device specs", async () => {
  const node = await GpuNode.withSmi(2);
  for (const path of ["/dev/nvidia-uvm", "/dev/nvidiactl", CHANNEL]) plug(node.host.path(path));
  const nvidia = {
    listStrategy: ["volume-mounts", "envvar"],
    passDeviceSpecs: true,
    features: ["gds", "mofed", "gdrcopy"],
    imex: { channels: [0, 1] },
  };
  await node.serve({ replicas: 2, replicaIds: "numbered", nvidia });
  await node.kubelet.until(() => node.kubelet.lists.has(GPU));
  const nodes = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia1", "/dev/nvidia0", "/dev/nvidia1", CHANNEL];
  expect(await node.reply([`${B}::1`, `${A}::0`, `${B}::0`])).toEqual({
    envs: {
      NVIDIA_VISIBLE_DEVICES: LIST,
      NVIDIA_IMEX_CHANNELS: "0",
      NVIDIA_GDS: "enabled",
      NVIDIA_MOFED: "enabled",
      NVIDIA_GDRCOPY: "enabled",
    },
    mounts: [B, A, "imex/0"].map((name) => `/dev/null:${LIST}/${name}:rw`),
    devices: nodes.map((path) => `${node.host.root}${path}:${path}:rw`),
  });
});

test("GPUs are unhealthy until a required IMEX channel is there", async () => {
  const node = await GpuNode.withSmi(1);
  const agent = await node.serve({ nvidia: { imex: { channels: 0, required: true } } });
  await agent.logs("waiting for a required IMEX channel");
  plug(node.host.path(CHANNEL));
  await node.holds(GPU, [A]);
});

test("MPS waits for the control daemon, then hands out its pipe, one replica to a container", async () => {
  const node = await GpuNode.withSmi(1);
  const alive = node.host.installMps(node.path("mps"));
  const agent = await node.serve({ replicas: 2, nvidia: { mpsRoot: node.path("mps"), onePerContainer: true } });
  await agent.logs("waiting for the MPS control daemon: cannot run nvidia-cuda-mps-control: Cannot find MPS");
  await node.holds(GPU, []);
  write(alive);
  await node.holds(GPU, [A, `${A}::1`]);
  expect(await node.reply([A])).toEqual({
    envs: { NVIDIA_VISIBLE_DEVICES: A, CUDA_MPS_PIPE_DIRECTORY: `/mps/${GPU}/pipe` },
    mounts: [`${node.path("mps", GPU, "pipe")}:/mps/${GPU}/pipe:rw`, `${node.path("mps/shm")}:/dev/shm:rw`],
  });
  await expect(node.reply([A, `${A}::1`])).rejects.toThrow("but this one asks for 2");
  rmSync(alive);
  await node.holds(GPU, []);
});

test("without its tool, the MPS daemon counts as alive only while something listens on its socket", async () => {
  const node = await GpuNode.withSmi(1);
  const socket = node.path("mps", GPU, "pipe/control");
  for (const file of [`${GPU}/pipe/log`, "shm/file"]) write(node.path("mps", file));
  const listen = "socket(S, AF_UNIX, SOCK_SEQPACKET, 0); bind(S, pack_sockaddr_un(shift)); listen(S, 1); <STDIN>";
  const daemon = Bun.spawn(["perl", "-MSocket", "-e", listen, socket], { stdin: "pipe" });
  afterTest(() => daemon.kill());
  const agent = await node.serve({ nvidia: { mpsRoot: node.path("mps") } });
  await node.holds(GPU, [A]);
  daemon.kill("SIGKILL");
  await node.holds(GPU, []);
  await agent.logs(`nothing listens on ${socket}`);
  expect(statSync(socket).isSocket()).toBe(true);
});

test("an IMEX channel that only /dev has is passed from there", async () => {
  const node = await GpuNode.withSmi(1);
  const channel = node.plug("nvidia-caps-imex-channels/channel0");
  await node.serve({ nvidia: { passDeviceSpecs: true, imex: { channels: 0, required: true } } });
  await node.holds(GPU, [A]);
  expect((await node.reply([A])).devices).toContain(`${channel}:${CHANNEL}:rw`);
});

test("MPS serves no MIG device", async () => {
  const node = await GpuNode.withSmi([{ migs: ["1g.5gb"] }]);
  await (await node.serve({ replicas: 2, nvidia: { mig: "single", mpsRoot: node.path("mps") } })).logs(
    "MPS cannot share MIG devices",
  );
});

test("MPS cannot serve more replicas than it takes clients", async () => {
  const node = await GpuNode.withSmi(1);
  const agent = await node.serve({ replicas: 49, nvidia: { mpsRoot: node.path("mps") } });
  await agent.logs("MPS serves at most 48 replicas of this GPU");
});

test("a device node gets the link that systemd looks for", async () => {
  const root = scratchDirectory();
  expect(await makeCharLinks(root, ["/dev/null", `${root}/absent`])).toEqual([]);
  expect(readlinkSync(`${root}/dev/char/1:3`)).toEndWith("../dev/null");
  expect(await makeCharLinks(write(`${root}/file`), ["/dev/null"])).toEqual([
    expect.stringContaining("cannot link the GPUs"),
  ]);
});

describe("CDI", () => {
  const VENDOR = "k8s.device-plugin.nvidia.com";

  async function withCtk(classes, { cdi, ...nvidia } = {}) {
    const node = await GpuNode.withSmi(2);
    const hookPath = node.host.installCtk(classes);
    const settings = { listStrategy: "cdi-cri", cdi: { hookPath, directory: node.path("cdi"), ...cdi }, ...nvidia };
    return { node, settings, serve: () => node.serve({ nvidia: settings }), spec: node.path(`cdi/${VENDOR}-gpu.json`) };
  }

  test("the reply names the GPUs and the extra CDI devices that exist, and has no device specs", async () => {
    const { node, serve } = await withCtk(
      { gpu: { 0: {}, 1: {} }, gds: { all: {} }, "imex-channel": { 0: {} } },
      {
        listStrategy: ["cdi-cri", "cdi-annotations"],
        idStrategy: "index",
        passDeviceSpecs: true,
        features: ["gds", "mofed"],
        imex: { channels: 0 },
        cdi: { annotationPrefix: "nvidia.cdi.k8s.io/", enableHooks: "chmod" },
      },
    );
    plug(node.host.path(CHANNEL));
    const agent = await serve();
    await node.holds(GPU, [A, B]);
    const names = ["gpu=1", "imex-channel=0", "gds=all"].map((name) => `${VENDOR}/${name}`);
    const { annotations, ...rest } = await node.reply([B]);
    expect(rest).toEqual({ envs: { NVIDIA_GDS: "enabled", NVIDIA_MOFED: "enabled" }, cdiDevices: names });
    expect(Object.entries(annotations)).toEqual([
      [expect.stringMatching(/^nvidia\.cdi\.k8s\.io\/nvidia-device-plugin_[\da-f-]{36}$/), names.join()],
    ]);
    await agent.logs(`${VENDOR}-mofed.json: cannot run nvidia-ctk: level=error`);
    expect(node.host.ctkCalls()).toContainEqual(
      expect.stringMatching(/^cdi generate .*--mode=nvml .*--class=gpu .*--enable-hook=chmod$/),
    );
  });

  test("discover sees the GPUs as the agent would, and writes no spec", async () => {
    const { node, settings, spec } = await withCtk({ gpu: { [A]: {}, [B]: {} } });
    const [{ devices }] = await preview(
      node.parse([{ name: GPU, nvidia: { ...node.host.settings, ...node.defaults, ...settings } }]),
    );
    expect(devices.map(({ healthy }) => healthy)).toEqual([true, true]);
    expect(existsSync(spec)).toBe(false);
  });

  test("the spec is there before the first list, and is written again when it is removed", async () => {
    const { node, serve, spec } = await withCtk({ gpu: { [A]: {}, [B]: {} } });
    await serve();
    await node.kubelet.until(() => node.kubelet.lists.has(GPU));
    expect(node.kubelet.healthy(GPU)).toEqual([A, B]);
    expect(statSync(spec).mode & 0o777).toBe(0o644);
    rmSync(spec);
    await eventually(() => expect(JSON.parse(readFileSync(spec, "utf8")).kind).toBe(`${VENDOR}/gpu`));
  });

  test("a GPU that the spec lacks is unhealthy", async () => {
    const { node, serve } = await withCtk({ gpu: { [A]: {} } });
    await (await serve()).logs("it is not in the CDI spec");
    await node.holds(GPU, [A]);
  });

  test("a lost GPU is not passed to nvidia-ctk", async () => {
    const { node, serve } = await withCtk({ gpu: { [A]: {} } });
    rmSync(node.host.path(`smi/-q -x --id=${B}`));
    await serve();
    await node.holds(GPU, [A]);
    expect(node.host.ctkCalls()).toEqual([expect.stringMatching(new RegExp(`ctk --device-id=${uuid(0)}$`))]);
  });

  test("output that is not a CDI spec is not written, and the GPUs wait for a good one", async () => {
    const { node, serve, spec } = await withCtk({});
    write(node.host.path("ctk/--class=gpu"), '{"kind":"example.com/x","devices":[]}');
    await (await serve()).logs(`nvidia-ctk gave no spec for ${VENDOR}/gpu`);
    await node.holds(GPU, []);
    expect(existsSync(spec)).toBe(false);
    node.host.installCtk({ gpu: { [A]: {}, [B]: {} } });
    await node.holds(GPU, [A, B]);
  });
});
