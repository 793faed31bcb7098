import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { readlinkSync, rmSync } from "node:fs";
import { eventually } from "../src/testing/eventually.ts";
import { GPU, GpuHost, replicasOf, uuids } from "../src/testing/nvidia/gpu-host.ts";
import { MockNvml } from "./nvidia/mock-nvml.ts";
import { Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

const ROOT = "/run/nvidia";
const PLUGIN = "/usr/local/bin/nvidia-device-plugin";
const LIST = "/var/run/nvidia-container-devices";
const ALL = uuids(0, 1, 2, 3, 4, 5, 6, 7);
const [A, B, , D] = ALL;

let cluster: Cluster;
let host: GpuHost;
let nvml: MockNvml;

beforeAll(async () => {
  cluster = await Cluster.up();
  host = new GpuHost(cluster.path(ROOT), ROOT);
  nvml = new MockNvml(cluster.path("/run/nvml"));
  await nvml.install(cluster.path("/usr/local/lib"), { controlSeenAs: "/run/nvml" });
  await cluster.run("ldconfig");
  // Each is another name for /dev/full, so that a pod can open it.
  for (const name of ["ctl", 0, 1, 2, 3, 4, 5, 6, 7]) await cluster.makeNode(`${ROOT}/dev/nvidia${name}`, 1, 7);
  await cluster.install({});
  await cluster.run("ln", "-s", "devplugd", PLUGIN);
}, 600_000);
afterAll(() => cluster?.down());

/** The shipped unit, with the vendor's command line. The JIT is off, as it may be for the agent but not the worker. */
async function runAsVendor(args, ...unitLines) {
  const lines = ["[Service]", "Environment=BUN_JSC_useJIT=0", "ExecStart=", `ExecStart=${PLUGIN} ${args.join(" ")}`];
  await cluster.override("devplugd", [...lines, ...unitLines].join("\n"));
  await cluster.systemctl("restart", "devplugd");
}

async function runImported(args) {
  cluster.write("/etc/devplugd/config.yaml", await cluster.run("devplugd", "import", "nvidia-device-plugin", ...args));
  await cluster.override("devplugd");
  await cluster.systemctl("restart", "devplugd");
}

function vendorFile(name, text) {
  cluster.write(`/etc/nvidia-k8s-device-plugin/${name}.yaml`, text);
  return `--config-file=/etc/nvidia-k8s-device-plugin/${name}.yaml`;
}

describe("the vendor's recorded reply is given, as the vendor and from the imported config, for", () => {
  const sliced = (key) => () => [
    vendorFile(key, `sharing: {timeSlicing: {${key}: true, resources: [{name: nvidia.com/gpu, replicas: 2}]}}`),
  ];
  test.each([
    ["the defaults", () => [], "gpu", ALL, [A, D], { envs: { NVIDIA_VISIBLE_DEVICES: `${A},${D}` } }],
    [
      "Bottlerocket's flags",
      () => "--device-list-strategy volume-mounts --device-id-strategy index --pass-device-specs=true".split(" "),
      "gpu",
      ALL,
      [A, D],
      {
        envs: { NVIDIA_VISIBLE_DEVICES: LIST },
        mounts: [`/dev/null:${LIST}/0:rw`, `/dev/null:${LIST}/3:rw`],
        devices: ["/dev/nvidia0:/dev/nvidia0:rw", "/dev/nvidia3:/dev/nvidia3:rw"],
      },
    ],
    [
      "renameByDefault",
      sliced("renameByDefault"),
      "gpu.shared",
      replicasOf(ALL, 2),
      [`${A}::0`, `${B}::1`],
      { envs: { NVIDIA_VISIBLE_DEVICES: `${A},${B}` } },
    ],
    [
      "failRequestsGreaterThanOne",
      sliced("failRequestsGreaterThanOne"),
      "gpu",
      replicasOf(ALL, 2),
      [`${A}::0`, `${B}::1`],
      { code: 2 },
    ],
  ])("%s", async (_, args, name, listed, asked, reply) => {
    for (const run of [runAsVendor, runImported]) {
      await run(args());
      await cluster.untilHeld(`nvidia.com/${name}`, listed);
      expect(cluster.sockets()).toEqual([`nvidia-${name}.sock`]);
      expect(await cluster.allocate(`nvidia-${name}.sock`, asked)).toEqual(reply);
    }
  });
});

describe("with Bottlerocket's config, a pod", () => {
  const SETTINGS = `version: v1
flags:
  migStrategy: "none"
  failOnInitError: true
  nvidiaDevRoot: ${ROOT}
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: "volume-mounts"
    deviceIDStrategy: "index"
`;
  let args: string[];
  let pod: Pod;
  const expectGpus = async () => {
    expect(await pod.sh(`echo $NVIDIA_VISIBLE_DEVICES $(ls ${LIST}) /dev/nvidia*`)).toBe(
      `${LIST} 0 2 /dev/nvidia0 /dev/nvidia2 /dev/nvidiactl`,
    );
    expect(await pod.sh("head -c 4 /dev/nvidia2 | wc -c")).toBe("4");
  };

  beforeAll(async () => {
    args = [vendorFile("settings", SETTINGS)];
    await runAsVendor(args);
    await cluster.untilHeld(GPU, ALL);
  });
  afterAll(() => Pod.deleteAll(cluster));

  test("gets two GPUs that share NVLinks", async () => {
    pod = await Pod.start(cluster, "pair", { [GPU]: 2 });
    await expectGpus();
    expect(readlinkSync(host.path("dev/char/1:7"))).toBe("../nvidiactl");
  });

  test("keeps them over a kubelet restart", async () => {
    await cluster.systemctl("restart", "kubelet");
    await cluster.untilHeld(GPU, ALL);
    await pod.untilRunning();
    await expectGpus();
  });

  test.each([
    ["the imported config", runImported],
    ["the vendor's mode again", runAsVendor],
  ])("keeps them over a switch to %s and a power cut", async (_, run) => {
    await run(args);
    await cluster.untilHeld(GPU, ALL);
    await pod.outlivePowerCut("devplugd");
    await expectGpus();
  });
});

test("an XID takes a GPU away across restarts, until the operator clears it", async () => {
  await runAsVendor([]);
  await cluster.untilHeld(GPU, ALL);
  nvml.raiseXid(0, 79);
  await cluster.untilHeld(GPU, ALL.slice(1));
  const log = await cluster.follow("devplugd");
  await cluster.systemctl("restart", "devplugd");
  await eventually(async () => expect(await log()).toContain("XID 79"));
  await cluster.untilHeld(GPU, ALL.slice(1));
  await eventually(async () => expect(await cluster.counts(GPU)).toEqual({ capacity: 8, allocatable: 7 }));
  rmSync(cluster.path("/var/lib/devplugd/nvidia-faults.json"));
  await cluster.untilHeld(GPU, ALL);
});

test("through CDI a pod gets its GPU, also after a power cut has removed the spec", async () => {
  const editsOf = (id) => ({
    env: [`FROM_CDI=${id}`],
    deviceNodes: [{ path: "/dev/nvidia0", hostPath: `${ROOT}/dev/nvidia0` }],
  });
  const ctk = host.installCtk({ gpu: Object.fromEntries(ALL.map((id) => [id, editsOf(id)])) });
  await runAsVendor(["--device-list-strategy=cdi-cri", `--nvidia-ctk-path=${ctk}`]);
  await cluster.untilHeld(GPU, ALL);
  const pod = await Pod.start(cluster, "by-cdi", { [GPU]: 1 });
  const given = await pod.sh("test -c /dev/nvidia0 && echo $FROM_CDI");
  expect(ALL).toContain(given);
  await pod.outlivePowerCut("devplugd");
  expect(await pod.sh("test -c /dev/nvidia0 && echo $FROM_CDI")).toBe(given);
  await Pod.deleteAll(cluster);
});

test("where FFI is denied, a pod gets a GPU from nvidia-smi, and XIDs come from the kernel log", async () => {
  host.installSmi([{}, {}]);
  // The earlier tests saved a position in the real kernel log, which this test replaces.
  await cluster.systemctl("stop", "devplugd");
  await cluster.run("rm", "-f", "/var/lib/devplugd/nvidia-faults.json");
  const log = await cluster.follow("devplugd");
  await runAsVendor(
    [`--driver-root=${ROOT}`],
    "MemoryDenyWriteExecute=yes",
    `BindReadOnlyPaths=${ROOT}/kmsg:/dev/kmsg`,
  );
  await cluster.untilHeld(GPU, [A, B]);
  expect(await log()).toContain("through nvidia-smi and the kernel log, since FFI is denied");
  host.logXid(0, 79);
  await cluster.untilHeld(GPU, [B]);
  const pod = await Pod.start(cluster, "without-ffi", { [GPU]: 1 });
  expect(await pod.sh("echo $NVIDIA_VISIBLE_DEVICES")).toBe(B);
});
