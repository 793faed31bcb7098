import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { chmodSync, chownSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { eventually } from "../src/testing/eventually.ts";
import type { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { RECIPES } from "../src/testing/recipes.ts";
import { Cluster } from "./rig/cluster.ts";
import { LoopDevices } from "./rig/loop-devices.ts";
import { Pod } from "./rig/pods.ts";

let cluster: Cluster;
beforeAll(async () => {
  cluster = await Cluster.up();
}, 600_000);
afterAll(() => cluster?.down());

const status = async (name) =>
  JSON.parse(await cluster.run("devplugd", "status", "--json")).agents[0].resources.find((one) => one.name === name);

const problems = async () =>
  JSON.parse((await cluster.attempt("devplugd", "doctor", "--json")).stdout).findings.filter(
    ({ severity }) => severity === "problem",
  );

describe("two identical sticks", () => {
  const NAME = "example.com/zigbee";
  const ROOT = "/run/machine";
  const [A, B] = ["usb-A-if00-ttyUSB", "usb-B-if00-ttyUSB"];
  const directories = Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${ROOT}/${name}`]));
  const settings = { directories, listen: "127.0.0.1:9400" };
  const zigbee = { ...RECIPES.get("Serial stick").resources[0], envFromAttributes: { SERIAL: "serial" } };
  // Each stick is another name for a harmless node: null, zero, full, random or urandom.
  const numberIn = (pod) => pod.sh("exec 3</dev/zigbee && stat -c %t:%T /dev/zigbee");
  const pods = {};
  const plugged = {};
  let sysfs: FakeSysfs;

  beforeAll(async () => {
    sysfs = cluster.fakeSysfs(ROOT);
    plugged.A = sysfs.stick("1-1", "ttyUSB0", "A", "1:3");
    plugged.B = sysfs.stick("1-2", "ttyUSB1", "B", "1:5");
    await cluster.install({ resources: [zigbee], ...settings });
    await cluster.untilHeld(NAME, [A, B]);
    for (const name of ["first", "second"]) {
      const pod = await Pod.start(cluster, name, { [NAME]: 1 });
      pods[await pod.sh("echo $SERIAL")] = pod;
    }
  });
  afterAll(() => Pod.deleteAll(cluster));

  test("go to a pod each, and status says which", async () => {
    expect([await numberIn(pods.A), await numberIn(pods.B)]).toEqual(["1:3", "1:5"]);
    expect((await status(NAME)).devices).toMatchObject([
      { id: A, holders: [{ pod: pods.A.name }] },
      { id: B, holders: [{ pod: pods.B.name }] },
    ]);
    expect(await problems()).toEqual([]);
  });

  test("one that is pulled out turns unhealthy, with a reason", async () => {
    sysfs.remove(plugged.A);
    await eventually(async () => expect(await cluster.counts(NAME)).toEqual({ capacity: 2, allocatable: 1 }));
    expect(await cluster.run("devplugd", "status")).toContain("ttyUSB0 is no longer found");
  });

  test("after a replug under another name, the running container has the right stick, and so has its restart", async () => {
    plugged.A = sysfs.stick("1-3", "ttyUSB2", "A", "1:7");
    await cluster.untilHeld(NAME, [A, B]);
    await eventually(async () => expect(await numberIn(pods.A)).toBe("1:7"));
    await pods.A.restartContainer();
    expect(await numberIn(pods.A)).toBe("1:7");
    expect(await problems()).toEqual([]);
  });

  test("never swap, when a reboot gives each the other's name and port", async () => {
    await cluster.systemctl("stop", "devplugd");
    for (const usb of Object.values(plugged)) sysfs.remove(usb);
    sysfs.stick("1-2", "ttyUSB1", "A", "1:8");
    sysfs.stick("1-3", "ttyUSB2", "B", "1:9");
    await pods.A.outlivePowerCut("devplugd");
    await pods.B.untilRunning();
    expect([await numberIn(pods.A), await numberIn(pods.B)]).toEqual(["1:8", "1:9"]);
  });

  test("the metrics and the alert rules pass promtool, whatever a device calls itself", async () => {
    sysfs.stick("1-4", "ttyUSB3", 'x"}\\\n\u001b[31m', "1:3");
    await eventually(async () => expect(await cluster.held(NAME)).toHaveLength(3));
    await Pod.start(cluster, "third", { [NAME]: 1 });
    const metrics = await cluster.run("busybox", "wget", "-qO-", `http://${settings.listen}/metrics`);
    expect(metrics).toContain('pod="third"');
    cluster.write("/run/metrics.txt", `${metrics}\n`);
    await cluster.run("sh", "-c", "promtool check metrics </run/metrics.txt");

    const rulesFile = join(import.meta.dir, "../docs/alerts.yaml");
    await cluster.run("promtool", "check", "rules", rulesFile);
    const { rules } = parse(readFileSync(rulesFile, "utf8")).groups[0];
    for (const name of rules.flatMap(({ expr }) => expr.match(/devplugd_\w+/g) ?? [])) {
      expect(metrics).toMatch(new RegExp(`^(# TYPE )?${name}[ {]`, "m"));
    }
  });

  test("systemctl reload updates the open stream, and fails on a broken config while the old one serves", async () => {
    const log = await cluster.follow("kubelet");
    cluster.configure({ resources: [{ ...zigbee, replicas: 2 }], ...settings });
    await cluster.systemctl("reload", "devplugd");
    await eventually(async () => expect(await cluster.held(NAME)).toHaveLength(6));
    cluster.configure({ resources: [{ ...zigbee, replica: 3 }], ...settings });
    expect((await cluster.attempt("systemctl", "reload", "devplugd")).status).not.toBe(0);
    expect(await cluster.held(NAME)).toHaveLength(6);
    expect(await log()).not.toContain("Got registration request");
  });
});

test("loop devices are offered as the kernel adds them, and withdrawn as it removes them", async () => {
  const NAME = "example.com/loop";
  using loops = new LoopDevices();
  const numbers = loops.unusedNumbers(20);
  const names = numbers.map((number) => `loop${number}`);
  const udev = `SUBSYSTEM=="block", KERNEL=="${names.join("|")}", ATTR{size}=="0"`;
  await cluster.install({ resources: [{ name: NAME, udev }] });
  await eventually(async () => expect(await cluster.counts(NAME)).toEqual({ capacity: 0, allocatable: 0 }));

  loops.add(numbers[0]);
  await cluster.untilHeld(NAME, names.slice(0, 1));
  const pod = await Pod.start(cluster, "with-loop", { [NAME]: 1 });
  expect(await pod.sh(`exec 3</dev/${names[0]} && stat -c %t /dev/${names[0]}`)).toBe("7");
  await Pod.deleteAll(cluster);
  for (const number of numbers.slice(1)) loops.add(number);
  await cluster.untilHeld(NAME, names);
  loops.removeAll();
  await cluster.untilHeld(NAME, []);
});

describe("the recipe", () => {
  test("for each of FUSE, TUN and KVM gives an unprivileged pod its node", async () => {
    const resources = ["FUSE", "TUN", "KVM"].flatMap((heading) => RECIPES.get(heading).resources);
    // A machine without virtualisation has no /dev/kvm, and must then show a count of 0.
    const present = resources.filter(({ paths }) => existsSync(paths[0]));
    await cluster.install({ resources });
    for (const resource of resources) {
      const count = present.includes(resource) ? 100 : 0;
      await eventually(async () => expect((await cluster.counts(resource.name)).allocatable).toBe(count));
    }
    const pod = await Pod.start(cluster, "virtual", Object.fromEntries(present.map(({ name }) => [name, 1])));
    for (const { paths } of present) expect(await pod.sh(`exec 3<>${paths[0]} && echo open`)).toBe("open");
  });

  test("for a pod that is not root lets it open a node of its group, and doctor names one that cannot", async () => {
    const [NAME, NODE] = ["example.com/serial", "/run/fake/serial"];
    await cluster.makeNode(NODE);
    chownSync(cluster.path(NODE), 0, 20);
    chmodSync(cluster.path(NODE), 0o660);
    await cluster.install({ resources: [{ name: NAME, paths: NODE, replicas: 2 }] });
    await eventually(async () => expect((await cluster.counts(NAME)).allocatable).toBe(2));

    const { runAsUser, supplementalGroups } = RECIPES.get("A pod that is not root").securityContext;
    const start = (name, groups) =>
      Pod.start(
        cluster,
        name,
        { [NAME]: 1 },
        {},
        { securityContext: { runAsUser: Number(runAsUser), supplementalGroups: groups } },
      );
    const open = (pod) => pod.sh(`(exec 3<>${NODE}) 2>/dev/null && echo open || echo denied`);
    expect(await open(await start("in-group", supplementalGroups.map(Number)))).toBe("open");
    expect(await open(await start("outsider", []))).toBe("denied");
    expect(await problems()).toMatchObject([
      { code: "permissions", cause: expect.stringContaining("default/outsider"), fix: expect.stringContaining("[20]") },
    ]);
  });
});
