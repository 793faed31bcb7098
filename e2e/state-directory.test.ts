import { afterAll, beforeAll, expect, test } from "bun:test";
import { eventually } from "../src/testing/eventually.ts";
import type { FakeSysfs } from "../src/testing/fake-sysfs.ts";
import { Cluster } from "./rig/cluster.ts";
import { Pod } from "./rig/pods.ts";

const [NAME, ROOT, STATE] = ["example.com/stick", "/run/machine", "/run/small-disk"];
const NUMBERS = ["1:7", "1:8", "1:9"];

let cluster: Cluster;
let sysfs: FakeSysfs;
let pod: Pod;
let plugged = [];
/** The serial of the stick that the pod holds. */
let held: string;

/** Plugs the sticks in this order, which decides their nodes. */
function replug(...serials) {
  for (const stick of plugged) sysfs.remove(stick);
  plugged = serials.map((serial, index) =>
    sysfs.stick(`1-${"ABC".indexOf(serial) + 1}`, `ttyUSB${index}`, serial, NUMBERS[index]),
  );
}

const status = async () => JSON.parse(await cluster.run("devplugd", "status", "--json")).agents[0].resources[0];
const numberInPod = () => pod.sh("stat -c %t:%T /dev/stick");

async function untilFound(...serials) {
  await eventually(async () => {
    const healthy = (await status()).devices.filter(({ healthy }) => healthy);
    const found = healthy.map(({ attributes, nodes }) => `${attributes.serial} ${nodes[0].hostPath}`);
    expect(found.sort()).toEqual(serials.map((serial, index) => `${serial} ${ROOT}/dev/ttyUSB${index}`).sort());
  });
}

beforeAll(async () => {
  cluster = await Cluster.up();
  sysfs = cluster.fakeSysfs(ROOT);
  replug("A", "B");
  await cluster.run("sh", "-c", `mkdir ${STATE} && mount -t tmpfs -o size=256k,nr_inodes=64 tmpfs ${STATE}`);
  await cluster.install({
    resources: [{ name: NAME, usb: { vendor: "10c4", subsystem: "tty" }, containerPath: "/dev/stick" }],
    directories: {
      state: STATE,
      ...Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${ROOT}/${name}`])),
    },
    listen: "127.0.0.1:9400",
  });
  pod = await Pod.start(cluster, "holder", { [NAME]: 1 });
  held = (await numberInPod()) === NUMBERS[0] ? "A" : "B";
}, 600_000);
afterAll(() => cluster?.down());

test("every scrape has the holder, also past kubelet's rate limit", async () => {
  const scrape = "busybox wget -qO- http://127.0.0.1:9400/metrics | grep -c 'devplugd_held_replicas{.*pod=.holder'";
  const counts = await cluster.run("sh", "-c", `for n in $(seq 200); do ${scrape} & done; wait`);
  expect(counts.split("\n")).toEqual(Array(200).fill("1"));
});

test("with a read-only state directory, a restarted container gets its own stick after the sticks swap nodes", async () => {
  await cluster.run("mount", "-o", "remount,ro", STATE);
  replug("B", "A");
  await untilFound("B", "A");
  await pod.restartContainer();
  expect(await numberInPod()).toBe(NUMBERS[["B", "A"].indexOf(held)]);
});

test("with a read-only state directory, the link of an unplugged stick does not lead to the one that takes its node", async () => {
  const other = held === "A" ? "B" : "A";
  for (const serials of [[held], [other]]) {
    replug(...serials);
    await untilFound(...serials);
  }
  const leadsToNode = (serial) =>
    cluster.attempt("sh", "-c", `test -c ${STATE}/resources/${NAME}/links/usb-${serial}-*`);
  expect([(await leadsToNode(held)).status, (await leadsToNode(other)).status]).toEqual([1, 0]);
});

test("with a full state directory, links still follow a replug, and doctor says to free some space", async () => {
  replug("A", "B");
  await untilFound("A", "B");
  await cluster.run("mount", "-o", "remount,rw", STATE);
  // The disk fills up while the sticks are away.
  replug();
  await untilFound();
  await cluster.attempt("sh", "-c", `for n in $(seq 64); do head -c 256k /dev/zero > ${STATE}/filler-$n; done`);
  replug("B", "A", "C");
  const numberBehind = (serial) =>
    cluster.run("sh", "-c", `stat -L -c %t:%T ${STATE}/resources/${NAME}/links/usb-${serial}-*`);
  await eventually(async () => expect(await numberBehind(held)).toBe(NUMBERS[["B", "A"].indexOf(held)]));
  await eventually(async () =>
    expect((await cluster.attempt("devplugd", "doctor")).stdout).toContain("free some space"),
  );
});
