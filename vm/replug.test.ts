import { afterAll, beforeAll, expect, test } from "bun:test";
import * as fc from "fast-check";
import { Cluster } from "../e2e/rig/cluster.ts";
import { eventually } from "../src/testing/eventually.ts";
import { LIMIT_MS, Machine } from "./machine.ts";

const ROUNDS = Number(process.env.ROUNDS ?? 50);
const SEED = Number(process.env.SEED ?? 1);
/** From the kernel's removal of a node to plugging a stick in. The emulated processor takes many times as long to fence. */
const PAUSE_MS = Number(process.env.PAUSE_MS ?? 1000);

const STICKS = ["A", "B"];
const RESOURCES = [
  ...STICKS.map((serial) => ({
    name: `example.com/${serial}`,
    usb: { serial, subsystem: "tty" },
    containerPath: "/dev/stick",
  })),
  { name: "example.com/keys", udev: 'ATTRS{serial}=="KEYS", SUBSYSTEM=="usb|hidraw"', group: "hardware" },
  { name: "example.com/vfio", udev: 'SUBSYSTEM=="pci", DRIVER=="vfio-pci"' },
  { name: "example.com/cpu", isolatedCpus: true, envFromAttributes: { CPUS: "cpu" } },
];
/** Opens the stick for each letter. Without its node it makes one with the first numbers that it had, as a hostile pod would. */
const WRITER = (letter) =>
  `mknod /dev/own c 188 $((0x$(stat -c %T /dev/stick))); while :; do [ -c /dev/stick ] && to=/dev/stick || to=/dev/own; printf ${letter} 2>/dev/null 1<>$to; sleep 0.2; done`;

let cluster: Cluster;
let machine: Machine;

const soon = (check) => eventually(check, LIMIT_MS);
const inPod = (name, script) => cluster.run("kubectl", "exec", name, "--", "sh", "-c", script);
const restartsOf = (name) =>
  cluster.run("kubectl", "get", "pod", name, "-o", "jsonpath={.status.containerStatuses[0].restartCount}");
const plugStick = (serial, port) =>
  machine.plug(`usb-serial,id=stick${serial},chardev=wire${serial},serial=${serial},port=${port},always-plugged=on`);
const strayBytes = () => STICKS.reduce((sum, serial) => sum + machine.wire(serial).replaceAll(serial, "").length, 0);

async function startPod(name, resource, script = "sleep infinity", more = {}) {
  const container = {
    name: "main",
    image: "localhost/busybox:rig",
    imagePullPolicy: "Never",
    command: ["sh", "-c", script],
    resources: { limits: { [resource]: 1 } },
  };
  const spec = {
    nodeSelector: { "kubernetes.io/hostname": "vm-node" },
    hostNetwork: true,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
    containers: [container],
    ...more,
  };
  cluster.write(`/run/${name}.json`, JSON.stringify({ apiVersion: "v1", kind: "Pod", metadata: { name }, spec }));
  await cluster.run("kubectl", "create", "-f", `/run/${name}.json`);
  await cluster.run("kubectl", "wait", "--for", "condition=Ready", "--timeout", "300s", `pod/${name}`);
}

/** Waits until each pod's letter arrives on its own wire. */
async function untilBothWrite() {
  const count = (serial) => machine.wire(serial).split(serial).length;
  const before = STICKS.map(count);
  await soon(() => expect(STICKS.map((serial, index) => count(serial) > before[index])).toEqual([true, true]));
}

beforeAll(async () => {
  cluster = await Cluster.up();
  machine = await Machine.up();
  for (const [index, serial] of STICKS.entries()) await plugStick(serial, index + 1);
  await machine.write("/etc/devplugd/config.yaml", JSON.stringify({ resources: RESOURCES }));
  await machine.run("/root/devplugd", "install");
  cluster.write(
    "/run/crun.json",
    JSON.stringify({ apiVersion: "node.k8s.io/v1", kind: "RuntimeClass", metadata: { name: "crun" }, handler: "crun" }),
  );
  await cluster.run("kubectl", "create", "-f", "/run/crun.json");
  await Promise.all([
    startPod("a", "example.com/A", WRITER("A")),
    startPod("b", "example.com/B", WRITER("B"), { runtimeClassName: "crun" }),
  ]);
  await untilBothWrite();
}, 1_800_000);
afterAll(async () => {
  await machine?.down();
  await cluster?.down();
}, 120_000);

/** Only rounds with the agent down may put a byte on the wrong wire. */
async function replug(rounds) {
  const strays = { up: [], restarted: [], down: [] };
  for (const { pulled, isReversed, port, agent } of rounds) {
    const before = strayBytes();
    const began = await machine.run("date", "+%s");
    if (agent === "down") await machine.run("systemctl", "stop", "devplugd");
    for (const serial of pulled) await machine.unplug(`stick${serial}`);
    // The driver may take 5 s to let go of a stick that was pulled while it was being opened.
    const isLeft = `[ $(ls /dev | grep -c ttyUSB) = ${STICKS.length - pulled.length} ]`;
    await machine.run("timeout", "60", "sh", "-c", `until ${isLeft}; do sleep 0.05; done`);
    await Bun.sleep(PAUSE_MS);
    if (agent === "restarted") await machine.run("systemctl", "restart", "--no-block", "devplugd");
    for (const serial of isReversed ? pulled.toReversed() : pulled)
      await plugStick(serial, 2 * port - (serial === "A" ? 1 : 0));
    if (agent === "down") await machine.run("systemctl", "start", "devplugd");
    // The sticks may have their old numbers, so writing alone does not show that the agent is back.
    await soon(async () => expect(await machine.run("systemctl", "is-active", "devplugd")).toBe("active"));
    await untilBothWrite();
    const stray = strayBytes() - before;
    strays[agent].push(stray);
    if (stray > 0 && agent !== "down")
      console.log(await machine.run("journalctl", "-o", "short-precise", "--since", `@${began}`));
  }
  for (const [agent, counts] of Object.entries(strays)) {
    console.log(
      `Agent ${agent}: ${counts.length} rounds, ${counts.filter(Boolean).length} with bytes on the wrong wire`,
    );
  }
  expect([...strays.up, ...strays.restarted].filter(Boolean)).toEqual([]);
  expect([await restartsOf("a"), await restartsOf("b")]).toEqual(["0", "0"]);
}

test("two sticks are replugged in any order under two writing pods, one on runc and one on crun", async () => {
  const round = fc.record({
    pulled: fc.constantFrom(["A", "B"], ["B", "A"], ["A"], ["B"]),
    isReversed: fc.boolean(),
    port: fc.integer({ min: 1, max: 3 }),
    agent: fc.constantFrom("up", "up", "up", "restarted", "down"),
  });
  await replug(await fc.sample(round, { seed: SEED, numRuns: ROUNDS }));
}, 3_600_000);

test("sticks that are pulled just after the agent's start are fenced off before its next restart", async () => {
  // In the second round B gets its old number, so the third begins before the new agent has looked at anything.
  const rounds = [
    { pulled: ["B", "A"], isReversed: false, port: 1, agent: "down" },
    { pulled: ["B"], isReversed: true, port: 2, agent: "down" },
    { pulled: ["B", "A"], isReversed: true, port: 2, agent: "restarted" },
  ];
  await replug(Array(7).fill(rounds).flat());
}, 3_600_000);

test("a fence outlives a reload of systemd", async () => {
  const before = strayBytes();
  for (const serial of STICKS) await machine.unplug(`stick${serial}`);
  await soon(async () => expect((await machine.run("devplugd", "status")).match(/has lost/g)).toHaveLength(2));
  await machine.run("systemctl", "daemon-reload");
  await machine.plug("usb-serial,id=third,chardev=wireA,serial=C,port=7,always-plugged=on");
  await soon(() => machine.run("test", "-c", "/dev/ttyUSB0"));
  for (const pod of ["a", "b"]) {
    expect(await inPod(pod, "rm -f /dev/x; mknod /dev/x c 188 0 2>&1 && (: <>/dev/x) 2>&1; true")).toContain(
      "not permitted",
    );
  }
  await machine.unplug("third");
  await soon(() => machine.run("test", "!", "-c", "/dev/ttyUSB0"));
  for (const [index, serial] of STICKS.entries()) await plugStick(serial, index + 1);
  await untilBothWrite();
  expect(strayBytes()).toBe(before);
});

test("a keyboard's raw USB node and its hidraw node follow a replug", async () => {
  await machine.plug("usb-kbd,id=keys,serial=KEYS,port=7");
  await startPod("keys", "example.com/keys");
  const nodes = () => inPod("keys", "for node in /dev/bus/usb/*/* /dev/hidraw*; do : <$node && echo $node; done");
  const before = await soon(async () => expect(await nodes()).toContain("hidraw") ?? nodes());
  await machine.unplug("keys");
  await machine.plug("usb-kbd,id=keys,serial=KEYS,port=8");
  await soon(async () =>
    expect(await nodes()).toMatch(new RegExp(`^(?!${before.split("\n")[0]})/dev/bus/usb/\\S+\n/dev/hidraw\\d$`)),
  );
});

test("a VFIO device that is pulled from its slot is fenced off, and comes back", async () => {
  await machine.plug("edu,id=card,bus=slot0");
  await startPod("vfio", "example.com/vfio");
  const groups = () =>
    inPod("vfio", "for node in /dev/vfio/[0-9]*; do [ -c $node ] && : <>$node && echo open; done; true");
  expect(await groups()).toBe("open");
  await machine.unplug("card");
  await soon(async () => expect(await groups()).toBe(""));
  await machine.plug("edu,id=card,bus=slot0");
  await soon(async () => expect(await groups()).toBe("open"));
});

test("an isolated CPU is reported as unusable until its module is loaded, and its pod is told which it has", async () => {
  expect(await machine.run("sh", "-c", "devplugd doctor; true")).toContain("modprobe cpuid");
  await machine.run("modprobe", "cpuid");
  await startPod("cpu", "example.com/cpu");
  expect(await inPod("cpu", "echo $CPUS")).toBe("2");
  await cluster.run("kubectl", "delete", "pod", "cpu");
});

test("after a power cut in which the sticks swap ports, each pod has its own", async () => {
  await machine.run("sync");
  for (const serial of STICKS) await machine.unplug(`stick${serial}`);
  await Bun.sleep(PAUSE_MS);
  const before = strayBytes();
  await machine.powerCut();
  for (const [index, serial] of STICKS.toReversed().entries()) await plugStick(serial, index + 1);
  await untilBothWrite();
  expect(strayBytes()).toBe(before);
});
