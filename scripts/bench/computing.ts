import { renameSync, rmSync } from "node:fs";
import type { Cluster } from "../../e2e/rig/cluster.ts";
import { FakeSysfs } from "../../src/testing/fake-sysfs.ts";
import { timeAllocates } from "./cost.ts";
import { type Bench, inTurn, LIST_HELD, medianMs, repeat, report, timesOf, wallClockMs } from "./figures.ts";
import type { PlacementTimes } from "./gpu-placement.ts";
import type { Subject } from "./subjects.ts";

const SYSFS_ROOT = "/run/bench/machine";
const SYSFS_DEVICES = 5000;
const RULES = 10;
const STICKS = 10;

type ScanTimes = Record<"cold" | "plugs" | "allocates", number[]>;

/** A large server: PCI functions, each with a NIC, a disk and two other children, and a few USB serial adapters. */
function buildMachine(cluster: Cluster): FakeSysfs {
  const sysfs = new FakeSysfs(cluster.path(SYSFS_ROOT));
  for (let index = 0; index < SYSFS_DEVICES / 5; index++) {
    const hex = (number: number): string => number.toString(16).padStart(2, "0");
    const pci = sysfs.pci(`0000:${hex(1 + (index >> 5))}:${hex(index & 31)}.0`, "other");
    sysfs.add(`${pci}/net/eth${index}`, "net");
    sysfs.add(`${pci}/block/vd${index}`, "block", { node: `vd${index}` });
    sysfs.add(`${pci}/hwmon/hwmon${index}`, "hwmon");
    sysfs.add(`${pci}/ptp/ptp${index}`, "ptp");
  }
  for (let index = 0; index < STICKS; index++) sysfs.stick(`1-${index + 1}`, `ttyUSB${index}`, `S${index}`);
  return sysfs;
}

/** The rules name no subsystem, and their attribute has to be read for every device and its ancestors. */
async function timeScans(cluster: Cluster, subject: Subject, sysfs: FakeSysfs, rules: number): Promise<ScanTimes> {
  const directories = Object.fromEntries(["sys", "dev", "udev"].map((name) => [name, `${SYSFS_ROOT}/${name}`]));
  const plain = { name: subject.resource(), paths: "/dev/null" };
  const scanned = Array.from({ length: rules }, (_, index) => ({
    name: subject.resource(index + 1),
    udev: `ATTRS{idVendor}=="10c4", ATTRS{serial}=="S${index}|NEW"`,
  }));
  const untilLastList = async (act: () => Promise<unknown>): Promise<number> => {
    const log = await cluster.follow("kubelet");
    const start = wallClockMs();
    await act();
    await Bun.sleep(1000);
    return Math.max(...timesOf(await log(), LIST_HELD, `${subject.unit}.test/`)) - start;
  };

  await subject.serve({ directories, resources: [plain] });
  await subject.untilHeld(1);
  const reload = (resources: object[]): Promise<string> => {
    subject.configure({ directories, resources });
    return cluster.systemctl("kill", "--kill-whom", "main", "--signal", "HUP", subject.unit);
  };
  const cold = await repeat(5, async () => {
    await reload([plain]);
    await Bun.sleep(500);
    await reload([plain, ...scanned]);
    await Bun.sleep(1500);
    return scanTimeIn(await cluster.run("journalctl", "-q", "-o", "short-unix", "-n", "200", "-u", subject.unit));
  });
  const plugs = await repeat(5, async (turn) => {
    const usb = sysfs.usb("1-1.1", { idVendor: "10c4", serial: "NEW" });
    await Bun.sleep(300);
    const elapsed = await untilLastList(async () => sysfs.serialPort(usb, `ttyUSB${100 + turn}`));
    sysfs.remove(usb);
    await Bun.sleep(300);
    return elapsed;
  });
  // A new directory in /dev makes the agent reread all of sysfs.
  const rescans = setInterval(() => recreateDirectory(cluster), 400);
  const allocates = await timeAllocates(cluster, subject, 3000).finally(() => clearInterval(rescans));
  return { cold, plugs, allocates };
}

/** From the last reload to the last device found after it. */
function scanTimeIn(journal: string): number {
  const lastMs = (text: string): number =>
    Number.parseFloat(journal.split("\n").findLast((line) => line.includes(text)) ?? "") * 1000;
  return lastMs(": found ") - lastMs("reloaded the config");
}

function recreateDirectory(cluster: Cluster): void {
  const directory = cluster.path(`${SYSFS_ROOT}/dev/flip`);
  rmSync(directory, { recursive: true, force: true });
  cluster.write(`${SYSFS_ROOT}/flip/file`, "");
  renameSync(cluster.path(`${SYSFS_ROOT}/flip`), directory);
}

export const scan: Bench = async (cluster, subjects) => {
  const sysfs = buildMachine(cluster);
  const agents = subjects.filter(({ unit }) => unit !== "baseline");
  for (const rules of [1, RULES]) {
    const results = await inTurn(agents, (subject) => timeScans(cluster, subject, sysfs, rules));
    const what = `${SYSFS_DEVICES} sysfs devices, ${rules === 1 ? "1 rule" : `${rules} rules`}`;
    report(`${what}: first scan`, ...results.map(({ cold }) => medianMs(cold)));
    report(`${what}: hot-plug to list held`, ...results.map(({ plugs }) => medianMs(plugs)));
    report(
      `${what}: slowest Allocate during scans`,
      ...results.map(({ allocates }) => medianMs([Math.max(...allocates)])),
    );
  }
  rmSync(cluster.path(SYSFS_ROOT), { recursive: true });
};

export const gpuPlacement: Bench = async () => {
  const modes = [{ BUN_JSC_useBaselineJIT: "0", BUN_JSC_useDFGJIT: "0" }, { BUN_JSC_useJIT: "0" }, {}];
  const results = modes.map((env): PlacementTimes => {
    const command = [process.execPath, `${import.meta.dir}/gpu-placement.ts`];
    return JSON.parse(Bun.spawnSync(command, { env }).stdout.toString());
  });
  report(
    "Choosing among 16 GPUs, median / slowest request, ms",
    ...results.map(({ medianMs, worstMs }) => `${medianMs.toFixed(1)} / ${worstMs.toFixed(1)}`),
  );
};
