// Bottlerocket's unit for NVIDIA's plugin, as of its core kit 03a6c883, under that system's limits.
import { afterAll, beforeAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { GPU, GpuHost, migUuid, replicasOf, uuids } from "../src/testing/nvidia/gpu-host.ts";
import { write } from "../src/testing/write.ts";
import { BINARY, Cluster, DEVICE_PLUGINS } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

const UNIT = "nvidia-k8s-device-plugin";
const SETTINGS = "/etc/nvidia-k8s-device-plugin/settings.yaml";
const SYSROOT = "/x86_64-bottlerocket-linux-gnu/sys-root";
const FAKES = "/run/fakes";
const MPS = "/run/nvidia/mps";
const SHARED = `${GPU}.shared`;
const ALL = uuids(0, 1);

let cluster: Cluster;
let host: GpuHost;

const unitText = (moreFlags = "") => `[Unit]
After=kubelet.service
Wants=kubelet.service
[Service]
Type=simple
ExecStartPre=/usr/bin/sleep 0.1
ExecStartPre=/usr/bin/test -S ${DEVICE_PLUGINS}/kubelet.sock
ExecStart=/usr/bin/nvidia-device-plugin --config-file=${SETTINGS} --container-path-root ${SYSROOT} ${moreFlags}
Restart=always
RestartSec=2
TimeoutSec=0
`;

/** Its root is read-only but for /var, /run and /dev, and its host services get no executable memory. */
const LIMITS = `[Service]
MemoryDenyWriteExecute=yes
ProtectSystem=strict
ReadWritePaths=/var/lib /run
# The rig shares its /dev with the machine, so the fake driver has its own.
Environment=NVIDIA_DEV_ROOT=${FAKES}
BindReadOnlyPaths=${FAKES}/kmsg:/dev/kmsg
`;

async function start({ mig = "none", list = "volume-mounts", sharing = "", moreFlags = "" } = {}) {
  const share = `{renameByDefault: true, failRequestsGreaterThanOne: true, resources: [{name: "${GPU}", replicas: 2}]}`;
  cluster.write(
    SETTINGS,
    `version: v1
flags:
  migStrategy: "${mig}"
  failOnInitError: true
  nvidiaDriverRoot: "/"
  mofedEnabled: false
  ${sharing === "mps" ? `mpsRoot: "${MPS}"` : ""}
  plugin:
    passDeviceSpecs: true
    deviceListStrategy: "${list}"
    deviceIDStrategy: "index"
    containerDriverRoot: "/"
${sharing && `sharing: {${sharing}: ${share}}`}
`,
  );
  cluster.write(`/etc/systemd/system/${UNIT}.service`, unitText(moreFlags));
  await cluster.override(UNIT, LIMITS);
  await cluster.systemctl("restart", UNIT);
}

const linkTool = (name) => cluster.run("ln", "-sf", `${FAKES}/usr/bin/${name}`, `/usr/bin/${name}`);

beforeAll(async () => {
  cluster = await Cluster.up();
  host = new GpuHost(cluster.path(FAKES), FAKES);
  host.installSmi([{}, {}]);
  for (const name of ["ctl", 0, 1]) await cluster.makeNode(`${FAKES}/dev/nvidia${name}`, 1, 7);
  await cluster.run("sh", "-c", `cp ${BINARY} /usr/bin/devplugd && ln -s devplugd /usr/bin/nvidia-device-plugin`);
  for (const name of ["nvidia-smi", "nvidia-ctk", "nvidia-cuda-mps-control"]) await linkTool(name);
}, 600_000);
afterAll(() => cluster?.down());

test("with the default settings a pod gets its GPU, and no problem is reported", async () => {
  await start({ moreFlags: "--cdi-enabled-hooks create-lib-symlinks" });
  await cluster.untilHeld(GPU, ALL);
  const pod = await Pod.start(cluster, "default", { [GPU]: 2 });
  expect(await pod.sh("echo $(ls $NVIDIA_VISIBLE_DEVICES) /dev/nvidia*")).toBe(
    "0 1 /dev/nvidia0 /dev/nvidia1 /dev/nvidiactl",
  );
  const [agent] = JSON.parse(await cluster.run("devplugd", "status", "--json")).agents;
  expect(agent.resources).toMatchObject([{ method: expect.stringContaining("FFI is denied"), problems: [] }]);
  await Pod.deleteAll(cluster);
});

test("time-slicing offers each GPU twice, under another name", async () => {
  await start({ sharing: "timeSlicing" });
  await cluster.untilHeld(SHARED, replicasOf(ALL, 2));
});

test("MPS is offered only while its daemon lives, with the pipe at Bottlerocket's path", async () => {
  host.installMps(cluster.path(MPS), SHARED);
  await start({ sharing: "mps", mig: "single" });
  await cluster.untilHeld(SHARED, []);
  write(cluster.path(`${MPS}/${SHARED}/pipe/alive`));
  await cluster.untilHeld(SHARED, replicasOf(ALL, 2));
  const pod = await Pod.start(cluster, "mps", { [SHARED]: 1 });
  expect(await pod.sh("ls $CUDA_MPS_PIPE_DIRECTORY/control")).toBe(`${MPS}/${SHARED}/pipe/control`);
  await Pod.deleteAll(cluster);
});

test("through CDI a pod sees the driver without the sysroot, and the spec has Bottlerocket's hooks", async () => {
  const library = "/opt/lib/libcuda.so.570.86.15";
  cluster.write(`${FAKES}/libcuda`, "the library");
  const common = {
    mounts: [{ hostPath: `${FAKES}/libcuda`, containerPath: SYSROOT + library, options: ["ro", "rbind"] }],
    hooks: [{ hookName: "createContainer", path: "/bin/false", args: ["nvidia-ctk", "hook", "enable-cuda-compat"] }],
  };
  const edits = (gpu) => ({
    deviceNodes: [{ path: `${SYSROOT}/dev/nvidia${gpu}`, hostPath: `${FAKES}/dev/nvidia${gpu}` }],
  });
  host.installCtk({ gpu: { common, 0: edits(0), 1: edits(1) } });
  await start({ list: "cdi-cri", moreFlags: "--cdi-enabled-hooks create-lib-symlinks" });
  await cluster.untilHeld(GPU, ALL);
  const pod = await Pod.start(cluster, "cdi", { [GPU]: 2 });
  expect(await pod.sh(`echo $(cat ${library}) /dev/nvidia?`)).toBe("the library /dev/nvidia0 /dev/nvidia1");
  expect(readFileSync(host.path("ctk/hooks"), "utf8")).toContain(
    `create-symlinks --link ${library}::/usr/lib/nvidia/tesla/libcuda.so.570.86.15`,
  );
  await Pod.deleteAll(cluster);
});

test("with MIG, the MIG devices are the GPUs", async () => {
  host.installSmi([{ migs: ["1g.5gb", "1g.5gb"] }]);
  host.listMigNodes(0);
  cluster.write(
    `/etc/systemd/system/${UNIT}.service.d/proc.conf`,
    `[Service]\nBindReadOnlyPaths=${FAKES}/proc/driver:/proc/driver\n`,
  );
  await start({ mig: "single" });
  await cluster.untilHeld(GPU, [migUuid(0, 0), migUuid(0, 1)]);
});

test("install --as leaves a unit alone whose arguments it cannot take", async () => {
  const before = await cluster.unitProperty(UNIT, "MainPID");
  cluster.write(`/etc/systemd/system/${UNIT}.service`, unitText("--from-the-future"));
  expect(await cluster.attempt(BINARY, "install", "--as", "nvidia-device-plugin")).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringContaining("unknown flag --from-the-future"),
  });
  expect(await cluster.unitProperty(UNIT, "MainPID")).toBe(before);
});
