import { afterAll, afterEach, beforeAll, describe, expect, test } from "bun:test";
import { readFileSync, rmSync } from "node:fs";
import { API_VERSION, addPluginRoutes } from "../src/deviceplugin/service.ts";
import { NO_EDITS } from "../src/model/device.ts";
import { createSlots } from "../src/model/slots.ts";
import { Registration } from "../src/rpc/gen/deviceplugin/v1beta1_pb.ts";
import { GrpcServer } from "../src/rpc/server.ts";
import { systemClock } from "../src/runtime/clock.ts";
import { Latest } from "../src/runtime/latest.ts";
import { listen } from "../src/runtime/unix-socket.ts";
import { call, openClient } from "../src/standin/grpc.ts";
import { eventually } from "../src/testing/eventually.ts";
import { afterTest, device } from "../src/testing/fixtures.ts";
import { BINARY, Cluster, DEVICE_PLUGINS } from "./rig/cluster.ts";
import { createClaim, setUpDra } from "./rig/dra.ts";
import { Pod } from "./rig/pods.ts";
import { soak } from "./rig/soak.ts";
import { slowTest } from "./rig/tiers.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
  await cluster.makeNode("/run/fake/stick");
}, 600_000);
afterAll(() => cluster?.down());

const NAME = "example.com/stick";
const ID = "/run/fake/stick";
const STICK = { name: NAME, paths: ID };
const REGISTRY = "/var/lib/kubelet/plugins_registry";

const mainPid = (unit = "devplugd") => cluster.unitProperty(unit, "MainPID");
const logs = (read, text) => eventually(async () => expect(await read()).toContain(text));

/** Cuts the power, boots, and requires that the very same pod runs again with its device. */
async function expectToOutliveReboot(pod, boot = () => cluster.boot("kubelet", "devplugd")) {
  await cluster.powerCut("devplugd");
  const log = await cluster.follow("kubelet");
  await boot();
  await pod.untilRunning();
  expect(await log()).not.toContain("Pod admission denied");
  expect(await pod.sh(`stat -c %t:%T ${ID}`)).toBe("1:3");
}

describe.each([
  ["as installed", ""],
  ["where writable memory cannot be executed", "[Service]\nMemoryDenyWriteExecute=yes\nEnvironment=\n"],
])("%s", (_, dropIn) => {
  let pod: Pod;
  beforeAll(async () => {
    await cluster.override("devplugd", dropIn);
    await cluster.install({ resources: [STICK] });
    pod = await Pod.start(cluster, "holder", { [NAME]: 1 });
  });
  afterAll(async () => {
    await Pod.deleteAll(cluster);
    await cluster.override("devplugd");
  });

  test("a bare pod outlives a power cut", async () => {
    await expectToOutliveReboot(pod);
  });

  test("with a pod to save, the agent does not wait for kubelet to start", async () => {
    await expectToOutliveReboot(pod, async () => {
      const log = await cluster.follow("devplugd");
      await cluster.systemctl("start", "devplugd");
      expect(await log()).not.toContain("kubelet has not answered");
      await cluster.boot("kubelet");
    });
  });

  test("capacity returns after kill -9 with every device in use", async () => {
    const before = await mainPid();
    await cluster.systemctl("kill", "--signal", "KILL", "devplugd");
    await eventually(async () => expect(["0", before]).not.toContain(await mainPid()));
    await cluster.untilHeld(NAME, [ID]);
    expect(await pod.sh(`stat -c %t:%T ${ID}`)).toBe("1:3");
  });

  test("random kills, upgrades and faults lose no resource and give no pod a wrong device", async () => {
    expect(await soak(cluster, { rounds: 8, seed: dropIn.length })).toMatchObject({ rounds: 8, failures: [] });
  });
});

describe("the unit", () => {
  afterEach(() => cluster.override("devplugd"));

  test("outlasts a kubelet that fails at boot and then succeeds", async () => {
    await cluster.install({ resources: [STICK] });
    await cluster.systemctl("stop", "kubelet", "devplugd");
    await cluster.override("kubelet", "[Service]\nExecStartPre=/bin/false\n");
    await cluster.systemctl("start", "--no-block", "devplugd");
    expect((await cluster.attempt("systemctl", "start", "kubelet")).status).not.toBe(0);
    await cluster.override("kubelet");
    await cluster.systemctl("start", "kubelet");
    await cluster.untilHeld(NAME, [ID]);
  });

  test("feeds the watchdog, which replaces an agent that hangs", async () => {
    await cluster.override("devplugd", "[Service]\nWatchdogSec=3\n");
    await cluster.install({ resources: [STICK] });
    const pid = await mainPid();
    const pings = new Set();
    await eventually(async () => {
      pings.add(await cluster.unitProperty("devplugd", "WatchdogTimestampMonotonic"));
      expect(pings.size).toBeGreaterThan(3);
    });
    expect(await mainPid()).toBe(pid);

    const log = await cluster.follow("devplugd");
    await cluster.run("kill", "-STOP", pid);
    await logs(log, "Watchdog timeout");
    await logs(log, "registered with kubelet");
  });
});

describe("a boot", () => {
  const CLAIMED = { name: "example.com/claimed", api: "dra", paths: "/dev/zero" };
  const others = Array.from({ length: 99 }, (_, index) => ({ name: `example.com/r${index}`, paths: "/dev/full" }));
  const config = { kubeconfig: "kubelet", resources: [...others, STICK, CLAIMED] };
  let pod: Pod;
  let claimant: Pod;
  beforeAll(async () => {
    await setUpDra(cluster, [CLAIMED.name]);
    await cluster.install(config);
    await createClaim(cluster, "claim", CLAIMED.name);
    claimant = await Pod.withClaim(cluster, "claimant", "claim");
  });
  afterAll(async () => {
    await cluster.makeNode(ID);
    await cluster.override("devplugd");
    await cluster.override("devplugd-boot");
    await cluster.install(config);
    await Pod.deleteAll(cluster);
    await cluster.install({ resources: [STICK] });
  });

  test("finds the DRA driver registered, even if kubelet is started first, with no device plugin pod on the node", async () => {
    await cluster.powerCut("devplugd");
    const log = await cluster.follow("kubelet");
    await cluster.systemctl("start", "kubelet", "devplugd");
    await claimant.untilRunning();
    expect(await log()).not.toContain("is not registered");
  });

  test("waits for a late device, whose resource kubelet then gets first of 100", async () => {
    pod = await Pod.start(cluster, "holder", { [NAME]: 1 });
    const kubeletLog = await cluster.follow("kubelet");
    await expectToOutliveReboot(pod, async () => {
      rmSync(cluster.path(ID));
      const log = await cluster.follow("devplugd-boot");
      await cluster.boot("kubelet", "devplugd");
      await logs(log, `Waiting for ${NAME} ${ID}`);
      expect(await cluster.unitProperty("kubelet", "ActiveState")).not.toMatch(/^activ/);
      await cluster.makeNode(ID);
    });
    expect((await kubeletLog()).match(/Got registration request.*/)[0]).toContain(NAME);
  });

  test("an agent that is stopped is not waited for", async () => {
    await cluster.systemctl("stop", "kubelet", "devplugd");
    const log = await cluster.follow("devplugd-boot");
    await cluster.systemctl("start", "kubelet");
    expect(await log()).toContain("Not waiting");
  });

  test.each([
    ["a device that never comes", ""],
    ["an agent that keeps crashing", "ExecStart=\nExecStart=/bin/false"],
    ["an agent that hangs", "ExecStart=\nExecStart=/bin/sleep infinity"],
  ])("%s does not keep kubelet down", async (_, settings) => {
    await cluster.systemctl("stop", "kubelet", "devplugd");
    rmSync(cluster.path(ID), { force: true });
    await cluster.override("devplugd-boot", "[Service]\nEnvironment=DEVPLUGD_WAIT_FOR_DEVICES=0.5\n");
    await cluster.override("devplugd", `[Service]\n${settings}\n`);
    await cluster.boot("kubelet", "devplugd");
    await eventually(async () => expect(await cluster.unitProperty("kubelet", "ActiveState")).toBe("active"));
  });
});

test("with no pod on the node, kubelet starts without waiting for the agent", async () => {
  await cluster.install({ resources: [STICK] });
  // A deleted pod counts until kubelet has removed its directory.
  await eventually(async () => expect(await cluster.run("ls", "/var/lib/kubelet/pods")).toBe(""));
  await cluster.systemctl("stop", "kubelet", "devplugd");
  await cluster.override("devplugd", "[Service]\nExecStart=\nExecStart=/bin/sleep infinity\n");
  await using _ = { [Symbol.asyncDispose]: () => cluster.override("devplugd") };
  const log = await cluster.follow("devplugd-boot");
  await cluster.boot("kubelet", "devplugd");
  await eventually(async () => expect(await cluster.unitProperty("kubelet", "ActiveState")).toBe("active"));
  expect(await log()).toContain("Finished");
  expect(await log()).not.toContain("Waiting for");
});

describe("the plugin-watcher route", () => {
  // A replica for each pod: a restarted kubelet can go on counting the device of a pod deleted just before.
  const ids = [ID, ...[1, 2, 3, 4].map((replica) => `${ID}::${replica}`)];
  let pods = 0;
  beforeAll(() => cluster.install({ resources: [{ ...STICK, replicas: 5 }], registration: "plugin-watcher" }));
  afterAll(() => Pod.deleteAll(cluster));

  test.each([
    ["starting", async () => {}],
    ["restarting kubelet", () => cluster.systemctl("restart", "kubelet")],
    ["restarting the agent", () => cluster.systemctl("restart", "devplugd")],
    ["deleting the socket", async () => rmSync(cluster.path(`${REGISTRY}/${cluster.sockets(REGISTRY)[0]}`))],
  ])("gives a pod its device after %s", async (_, disturb) => {
    await disturb();
    await eventually(() => expect(cluster.sockets(REGISTRY)).toHaveLength(1));
    await eventually(async () => {
      const log = await cluster.run("journalctl", "-q", "-o", "cat", "-n1", "-u", "devplugd", "-g", NAME);
      expect(log).toContain(`registered with kubelet healthy=5 socket=${cluster.sockets(REGISTRY)[0]}`);
    });
    await cluster.untilHeld(NAME, ids);
    const pod = await Pod.start(cluster, `user-${++pods}`, { [NAME]: 1 });
    expect(await pod.sh(`stat -c %t:%T ${ID}`)).toBe("1:3");
    expect(cluster.sockets()).toEqual([]);
  });

  slowTest("finds k0s's root directory with no setting", async () => {
    const root = "/var/lib/k0s/kubelet";
    await Pod.deleteAll(cluster);
    await cluster.override("kubelet", `[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--root-dir=${root}\n`);
    await cluster.systemctl("restart", "kubelet");
    const podResources = cluster.podResourcesUnder(root);
    await eventually(async () => expect((await podResources.allocatable()).get(NAME)).toEqual(new Set(ids)), 40_000);
    expect(cluster.sockets(REGISTRY)).toEqual([]);
    await cluster.override("kubelet");
    await cluster.systemctl("restart", "kubelet");
  });
});

test("with no inotify instance to be had, it says so once and still follows kubelet and devices", async () => {
  // The limit is lowered in a user namespace of the agent's own, never for the machine.
  const limited = `echo 0 >/run/proc/sys/user/max_inotify_instances && exec ${BINARY} run`;
  await cluster.systemctl("stop", "devplugd");
  await cluster.run("sh", "-c", "mkdir -p /run/proc && mount -t proc proc /run/proc");
  cluster.configure({ resources: [{ name: NAME, paths: "/run/fake/stick*" }] });
  const log = await cluster.follow("blind");
  await cluster.run("systemd-run", "-u", "blind", "unshare", "-Ur", "sh", "-c", limited);
  await cluster.untilHeld(NAME, [ID]);
  await cluster.systemctl("restart", "kubelet");
  await cluster.makeNode(`${ID}2`);
  await cluster.untilHeld(NAME, [ID, `${ID}2`]);
  expect((await log()).match(/polling every/g)).toHaveLength(1);
  await cluster.systemctl("stop", "blind");
});

test("the longest list that fits reaches kubelet, and one more replica is refused", async () => {
  const resources = (replicas) => [STICK, { name: "example.com/many", paths: "/dev/null", replicas }];
  const log = await cluster.follow("devplugd");
  await cluster.install({ resources: resources(159_460) });
  await logs(log, "at most 159459 replicas fit");
  await cluster.untilHeld(NAME, [ID]);

  const kubeletLog = await cluster.follow("kubelet");
  await cluster.install({ resources: resources(159_459) });
  await logs(kubeletLog, "healthyCount=159459");
});

test("another plugin on the same name is reported, and the name is taken back when it leaves", async () => {
  const name = "example.com/contested";
  await cluster.install({ resources: [{ ...STICK, name }] });
  await cluster.untilHeld(name, [ID]);
  const log = await cluster.follow("devplugd");
  // With a runtime directory of its own, a second agent is as good as a stranger.
  const rival = {
    resources: [{ name, paths: "/dev/zero", socket: "rival.sock" }],
    directories: { runtime: "/run/rival" },
  };
  cluster.write("/run/rival.yaml", JSON.stringify(rival));
  await cluster.run("systemd-run", "-u", "rival", BINARY, "run", "-c", "/run/rival.yaml");
  await logs(log, "another plugin has registered this name; kubelet lists its devices (zero)");
  await cluster.systemctl("stop", "rival");
  await cluster.untilHeld(name, [ID]);
  expect(await (await Pod.start(cluster, "user", { [name]: 1 })).sh(`stat -c %t:%T ${ID}`)).toBe("1:3");
  expect(readFileSync(cluster.path(`${DEVICE_PLUGINS}/kubelet_internal_checkpoint`), "utf8")).not.toContain("zero");
});

// The plugin runs in this process, since nothing can make the executable lose a device at just this moment.
test("kubelet does not crash when a device goes while it is being allocated", async () => {
  const name = "example.com/fleeting";
  const resource = new Latest({
    name,
    slots: createSlots([device("x")], 1),
    async allocate() {
      resource.set({ ...resource.get(), slots: new Map() });
      await cluster.untilHeld(name, []);
      return NO_EDITS;
    },
  });
  const events = { streamOpened() {}, closedBeforeList() {} };
  const server = new GrpcServer((router) =>
    addPluginRoutes(router, { resource, events, clock: systemClock, onAllocate() {} }),
  );
  const listener = await listen(cluster.path(`${DEVICE_PLUGINS}/fleeting.sock`), (socket) => server.accept(socket));
  const kubelet = openClient(cluster.path(`${DEVICE_PLUGINS}/kubelet.sock`));
  afterTest(() => {
    kubelet.close();
    listener.close();
    return server.hangUp();
  });
  await call(kubelet, Registration.method.register, {
    version: API_VERSION,
    endpoint: "fleeting.sock",
    resourceName: name,
  });

  const before = await mainPid("kubelet");
  await Pod.start(cluster, "late", { [name]: 1 });
  expect(await mainPid("kubelet")).toBe(before);
});
