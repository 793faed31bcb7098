import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { HelperClient } from "../src/replug/helper-client.ts";
import { HELPER_SOCKET } from "../src/replug/protocol.ts";
import { systemClock } from "../src/runtime/clock.ts";
import { eventually } from "../src/testing/eventually.ts";
import type { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { AGENT_KUBECONFIG, setUpAkri } from "./akri/setup.ts";
import { Cluster } from "./rig/cluster.ts";
import { createClaim, setUpDra } from "./rig/dra.ts";
import { Pod } from "./rig/pods.ts";

// No driver has major number 240. So opening such a node fails with ENXIO if the cgroup allows it, and else with EPERM.

const ROOT = "/run/machine";
const directories = Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${ROOT}/${name}`]));
const tty = (serial, settings = {}) => ({
  name: `example.com/${serial}`,
  usb: { serial, subsystem: "tty" },
  containerPath: "/dev/stick",
  ...settings,
});
const RESOURCES = [
  tty("plain"),
  tty("claimed", { api: "dra" }),
  { name: "example.com/generic", generic: [{ paths: [{ path: `${ROOT}/dev/ttyGen*`, mountPath: "/dev/stick" }] }] },
  tty("reader", { permissions: "r", containerPath: "/dev/deep/stick" }),
  tty("restarted", { onReplug: "restart" }),
  tty("finished", { onReplug: "restart" }),
  tty("owned", { owner: { uid: 1000, gid: 20, mode: "0640" }, links: [`${ROOT}/dev/by-id/*`, "/run/shortcut"] }),
  { name: "example.com/raw", usb: { serial: "raw" } },
  {
    name: "example.com/mounted",
    usb: { serial: "mounted" },
    mounts: [{ hostPath: `${ROOT}/dev/bus/usb`, containerPath: "/dev/bus/usb" }],
  },
  { name: "example.com/grouped", udev: 'ATTRS{serial}=="grouped"', group: "hardware" },
];
const STEMS = { generic: "ttyGen", akri: "ttyAkri" };

let cluster: Cluster;
let sysfs: FakeSysfs;
let next = 100;
const pods: Record<string, Pod> = {};
const sticks = {};

/** Plugs a stick in at a new port, under a new name and number unless `like` is one whose place it takes. */
function plug(serial, like) {
  const minor = like?.minor ?? ++next;
  const name = like?.name ?? `${STEMS[serial] ?? "ttyUSB"}${minor}`;
  sticks[serial] = { minor, name, usb: sysfs.stick(`1-${++next}`, name, serial, `240:${minor}`) };
  return sticks[serial];
}

function unplug(serial) {
  sysfs.remove(sticks[serial].usb);
  return sticks[serial];
}

const numberIn = async (pod, path = "/dev/stick") => Number.parseInt(await pod.sh(`stat -c %T ${path}`), 16);
/** Tries a node that the container makes for itself. */
const mayOpen = async (pod, minor, redirect = "<>") =>
  /No such device/.test(
    await pod.sh(`rm -f /dev/own; mknod /dev/own c 240 ${minor} 2>&1 && (exec 3${redirect}/dev/own) 2>&1; true`),
  );
const startOf = (pod) => pod.sh("cut -d' ' -f22 /proc/1/stat");
const findings = async () => JSON.parse((await cluster.attempt("devplugd", "doctor", "--json")).stdout).findings;
const findingOn = (name, code) =>
  eventually(async () => {
    const found = (await findings()).find((one) => one.code === code && one.cause.includes(`pod default/${name},`));
    expect(found).toBeDefined();
    return found;
  });

async function untilRepaired(pod, { minor }, path) {
  await eventually(async () => expect(await numberIn(pod, path)).toBe(minor));
}

beforeAll(async () => {
  cluster = await Cluster.up();
  sysfs = cluster.fakeSysfs(ROOT);
  for (const serial of [...RESOURCES.map(({ name }) => name.split("/")[1]), "akri"]) plug(serial);
  mkdirSync(cluster.path(`${ROOT}/dev/by-id`));
  symlinkSync(`../${sticks.owned.name}`, cluster.path(`${ROOT}/dev/by-id/owned`));
  symlinkSync(`../${sticks.plain.name}`, cluster.path(`${ROOT}/dev/by-id/another`));
  symlinkSync("/var/tmp", cluster.path("/run/shortcut"));

  await Promise.all([setUpAkri(cluster), setUpDra(cluster, ["example.com/claimed"])]);
  const discoveryHandler = {
    name: "udev",
    discoveryDetails: JSON.stringify({ udevRules: ['SUBSYSTEM=="tty", KERNEL=="ttyAkri*"'] }),
  };
  cluster.write(
    "/run/akri.json",
    JSON.stringify({
      apiVersion: "akri.sh/v0",
      kind: "Configuration",
      metadata: { name: "sticks" },
      spec: { capacity: 1, discoveryHandler },
    }),
  );
  const account = "--serviceaccount kube-system:devplugd-akri-agent";
  const setUp = [
    "kubectl create clusterrole pod-reader --verb get --resource pods",
    ...["pod-reader", "devplugd-dra"].map(
      (role) => `kubectl create clusterrolebinding agent-${role} --clusterrole ${role} ${account}`,
    ),
    "kubectl create -f /run/akri.json",
  ];
  await cluster.run("sh", "-c", setUp.join(" && "));
  await cluster.install({
    kubeconfig: AGENT_KUBECONFIG,
    directories,
    akri: {},
    resources: RESOURCES,
    listen: "127.0.0.1:9400",
  });

  await createClaim(cluster, "claim", "example.com/claimed");
  const never = { restartPolicy: "Never" };
  const start = async (name, resource) => {
    const more = { finished: never, reader: never, owned: { securityContext: { runAsUser: 1000 } } }[name];
    pods[name] = await (name === "claimed"
      ? Pod.withClaim(cluster, name, "claim")
      : Pod.start(cluster, name, { [resource]: 1 }, {}, more));
  };
  await Promise.all([start("akri", "akri.sh/sticks"), ...RESOURCES.map(({ name }) => start(name.split("/")[1], name))]);
}, 600_000);
afterAll(() => cluster?.down());

describe.each([["plain"], ["claimed"], ["generic"], ["akri"]])("the %s pod", (name) => {
  let path: string;
  beforeAll(async () => {
    path = name === "akri" ? await pods.akri.sh("echo $UDEV_DEVNODE") : "/dev/stick";
  });

  test("is fenced off from the stick that takes its number, and gets its own back, with no restart", async () => {
    const [pod, started] = [pods[name], await startOf(pods[name])];
    expect(await mayOpen(pod, sticks[name].minor)).toBe(true);
    const old = unplug(name);
    plug(`not-${name}`, old);
    await findingOn(name, "fenced");
    expect([await mayOpen(pod, old.minor), await pod.sh(`test -e ${path} || echo gone`)]).toEqual([false, "gone"]);
    const back = plug(name);
    await untilRepaired(pod, back, path);
    expect([await mayOpen(pod, back.minor), await mayOpen(pod, old.minor), await startOf(pod)]).toEqual([
      true,
      false,
      started,
    ]);
  });
});

test("replugs while the agent is down are repaired when it starts", async () => {
  const names = ["plain", "claimed", "generic", "akri"];
  const paths = { akri: await pods.akri.sh("echo $UDEV_DEVNODE") };
  await cluster.systemctl("stop", "devplugd");
  const old = names.map(unplug);
  for (const name of names) plug(name);
  await cluster.systemctl("start", "devplugd");
  for (const [index, name] of names.entries()) {
    await untilRepaired(pods[name], sticks[name], paths[name]);
    expect(await mayOpen(pods[name], old[index].minor)).toBe(false);
  }
});

test("a raw USB node follows its name in a running container and at a restart, and none is made on the host", async () => {
  const hostNodes = () => readdirSync(cluster.path(`${ROOT}/dev/bus/usb/001`)).sort();
  const nameOf = (serial) =>
    /^DEVNAME=.*\/(\d+)$/m.exec(readFileSync(cluster.path(`${ROOT}/sys${sticks[serial].usb}/uevent`), "utf8"))[1];
  for (const serial of ["raw", "mounted"]) {
    unplug(serial);
    plug(serial);
  }
  const before = hostNodes();
  const opens = (pod, name) => pod.sh(`(exec 3<>/dev/bus/usb/001/${name}) 2>&1; true`);
  for (const step of [async () => {}, (pod) => pod.restartContainer()]) {
    await Promise.all([step(pods.raw), step(pods.mounted)]);
    await eventually(async () => expect(await pods.raw.sh("ls /dev/bus/usb/001")).toBe(nameOf("raw")));
    await eventually(async () => expect(await opens(pods.mounted, nameOf("mounted"))).toContain("No such device"));
    expect(await opens(pods.mounted, nameOf("raw"))).toContain("not permitted");
  }
  expect(hostNodes()).toEqual(before);
});

test("a device that loses a node keeps the others, also at a restart, and gets it back", async () => {
  const { usb, name } = sticks.grouped;
  const ttys = () => pods.grouped.sh("ls /dev | grep ttyUSB; true");
  sysfs.remove(`${usb}/${usb.split("/").at(-1)}:1.0`);
  await eventually(async () => expect(await ttys()).toBe(""));
  await pods.grouped.restartContainer();
  expect(await pods.grouped.sh("ls /dev/bus/usb/001")).not.toBe("");
  sysfs.serialPort(usb, "ttyUSB99", { number: "240:999" });
  await untilRepaired(pods.grouped, { minor: 999 }, `/dev/${name}`);
});

test("owner and links apply in the container alone, and the owner also after a replug", async () => {
  const look = () =>
    pods.owned.sh(`stat -c '%u %g %a' /dev/stick; readlink /run/shortcut; cd ${ROOT}/dev/by-id; ls; readlink owned`);
  expect(await look()).toBe("1000 20 640\n/var/tmp\nowned\n/dev/stick");
  expect(statSync(cluster.path(`${ROOT}/dev/${sticks.owned.name}`))).toMatchObject({ uid: 0, mode: 0o20666 });
  unplug("owned");
  await untilRepaired(pods.owned, plug("owned"));
  expect(await look()).toStartWith("1000 20 640");
});

test("onReplug: restart restarts a container once its device is back, but never one that would stay dead", async () => {
  const started = [await startOf(pods.restarted), await startOf(pods.finished)];
  for (const serial of ["restarted", "finished"]) {
    unplug(serial);
    await untilRepaired(pods[serial], plug(serial));
  }
  await eventually(async () => expect(await startOf(pods.restarted)).not.toBe(started[0]));
  await eventually(async () =>
    expect(await cluster.run("journalctl", "-u", "devplugd")).toContain("would not start it again"),
  );
  expect(await startOf(pods.finished)).toBe(started[1]);
});

describe("a hostile container", () => {
  const PATH = "/dev/deep/stick";
  const ask = async (changes) => {
    const containerId = /[0-9a-f]{64}/.exec(await pods.reader.sh("cat /proc/1/cgroup"))[0];
    const node = { replicaId: "usb-reader-if00-ttyUSB", containerPath: PATH, permissions: "rwm" };
    const nodes = [
      { ...node, hostPath: `${ROOT}/dev/${sticks.plain.name}`, number: `char/240:${sticks.plain.minor}`, ...changes },
    ];
    const request = {
      version: 1,
      containerId,
      resource: "example.com/reader",
      api: "device-plugin",
      paths: [PATH],
      nodes,
    };
    const helper = new HelperClient(cluster.path(HELPER_SOCKET), systemClock);
    return helper.ask(request).finally(() => helper.close());
  };

  test("gets no wider access than it was started with", async () => {
    unplug("reader");
    const { minor } = plug("reader");
    await untilRepaired(pods.reader, { minor }, PATH);
    expect([await mayOpen(pods.reader, minor, "<"), await mayOpen(pods.reader, minor, ">")]).toEqual([true, false]);
  });

  test("does not get a number back from a request that a replug has overtaken", async () => {
    const { name, minor } = sticks.reader;
    const hostPath = `${ROOT}/dev/${name}`;
    const { ino } = statSync(cluster.path(hostPath));
    const mayOpenAfter = async (inode) => {
      expect((await ask({ hostPath, number: `char/240:${minor}`, inode })).error).toBeUndefined();
      return mayOpen(pods.reader, minor, "<");
    };
    // A running agent would repeat its own request.
    await cluster.systemctl("stop", "devplugd");
    const results = [await mayOpenAfter(ino + 1), await mayOpenAfter(ino)];
    await cluster.systemctl("start", "devplugd");
    expect(results).toEqual([false, true]);
  });

  test("cannot lead the helper to the host with a link in place of the node or of its directory", async () => {
    cluster.write("/run/victim/stick", "untouched");
    await pods.reader.sh(`rm ${PATH}; ln -s /run/victim/stick ${PATH}`);
    unplug("reader");
    await untilRepaired(pods.reader, plug("reader"), PATH);

    await pods.reader.sh("mv /dev/deep /dev/moved; ln -s /run/victim /dev/deep");
    const old = unplug("reader");
    plug("reader");
    expect((await findingOn("reader", "stale-node")).cause).toContain(`cannot make ${PATH}`);
    expect(await cluster.run("sh", "-c", "ls -A /run/victim; cat /run/victim/stick")).toBe("stick\nuntouched");
    expect(await mayOpen(pods.reader, old.minor, "<")).toBe(false);
    const metrics = await cluster.run("busybox", "wget", "-qO-", "http://127.0.0.1:9400/metrics");
    expect(metrics).toMatch(/^devplugd_containers_without_device{.*pod="reader".*state="stale"} 1$/m);
  });

  test("is given no device that kubelet does not say it holds, and no path outside its root", async () => {
    await eventually(() => pods.reader.sh("true"));
    expect((await ask({ replicaId: "usb-plain-if00-ttyUSB" })).error).toContain("kubelet does not say");
    expect((await ask({ containerPath: "/../../run/victim/x" })).error).toContain("not valid");
    expect(await mayOpen(pods.reader, sticks.plain.minor, "<")).toBe(false);
  });
});

test("the helper's CPU weight counts against the same units as the agent's", async () => {
  const sliceOf = (unit) => cluster.systemctl("show", "--property", "Slice", unit);
  expect(await sliceOf("devplugd-repair@any.service")).toBe(await sliceOf("devplugd"));
});

test("only root can reach the helper, and it does not stay", async () => {
  expect(statSync(cluster.path("/run/devplugd-repair.sock"))).toMatchObject({ uid: 0, mode: 0o140600 });
  await cluster.systemctl("stop", "devplugd");
  await eventually(async () =>
    expect(await cluster.systemctl("list-units", "--no-legend", "devplugd-repair@*")).toBe(""),
  );
});

test("without executable memory a container still loses its old number, and is restarted for the new one", async () => {
  await cluster.override("devplugd-repair@", "[Service]\nMemoryDenyWriteExecute=yes\n");
  await cluster.systemctl("start", "devplugd");
  const started = await startOf(pods.plain);
  unplug("plain");
  await untilRepaired(pods.plain, plug("plain"));
  expect(await startOf(pods.plain)).not.toBe(started);
});

test("a container that restarts after its stick was replaced is named, with the cure", async () => {
  unplug("claimed");
  await cluster.attempt("kubectl", "exec", "claimed", "--", "touch", "/dev/exit");
  expect((await findingOn("claimed", "stuck")).fix).toContain("delete the pod default/claimed");
});

test("uninstall takes back Akri's finalizers", async () => {
  expect(await cluster.run("devplugd", "uninstall")).toContain("Left the Akri Configurations default/sticks");
  await cluster.run("kubectl", "delete", "akric", "sticks", "--timeout", "10s");
  expect(existsSync(cluster.path("/run/devplugd-repair.sock"))).toBe(false);
});
