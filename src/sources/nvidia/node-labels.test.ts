import { expect, test } from "bun:test";
import { mkdirSync, writeFileSync } from "node:fs";
import * as fc from "fast-check";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import { GpuHost } from "../../testing/nvidia/gpu-host.ts";
import { labels, migLabels, wholeGpuLabels } from "../../testing/nvidia/labels.ts";
import { DriverReader } from "./driver-reader.ts";
import { readMachineFacts } from "./machine-facts.ts";
import { nodeLabels } from "./node-labels.ts";

const MACHINE = { modes: new Map(), vgpu: { isPresent: false } };
const SMALL = { migs: ["1g.5gb", "1g.5gb"] };

async function snapshotOf(gpus) {
  const host = new GpuHost(scratchDirectory());
  host.installSmi(gpus);
  const reader = new DriverReader({ ...host.settings, discovery: "nvidia-smi" });
  return (await reader.read({ signal: new AbortController().signal }).next()).value.snapshot;
}

const labelled = (snapshot, { sharing = {}, machine = MACHINE, ...settings } = {}) =>
  nodeLabels(snapshot, machine, { mig: "none", usesMps: false, sharingOf: (name) => sharing[name], ...settings });
const sliced = (isRenamed) => ({ replicas: 4, strategy: "time-slicing", isRenamed });

test.each([
  ["whole GPUs, without the display adapter", [{}, {}, { model: "NVIDIA DGX Display" }], {}, {}],
  ["MIG devices under none", [SMALL, {}], {}, {}],
  [
    "time-slicing",
    [{}, {}],
    { sharing: { gpu: sliced(false) } },
    { "gpu.product": "NVIDIA-A100-SHARED", "gpu.replicas": "4", "gpu.sharing-strategy": "time-slicing" },
  ],
  [
    "renamed MPS",
    [{}, {}],
    { usesMps: true, sharing: { gpu: { ...sliced(true), strategy: "mps" } } },
    { "mps.capable": "true", "gpu.replicas": "4", "gpu.sharing-strategy": "mps" },
  ],
  ["single without MIG devices", [{}, {}], { mig: "single" }, { "mig.strategy": "single" }],
  ["single", [SMALL, SMALL], { mig: "single" }, { "mig.strategy": "single", ...migLabels("gpu", 4) }],
  [
    "mixed, with one profile shared",
    [{ migs: ["1g.5gb", "1g.5gb+me"] }, {}],
    { mig: "mixed", sharing: { "mig-1g.5gb.me": sliced(false) } },
    {
      "mig.strategy": "mixed",
      ...migLabels("mig-1g.5gb", 1),
      ...migLabels("mig-1g.5gb.me", 1, {
        product: "NVIDIA-A100-MIG-1g.5gb.me-SHARED",
        replicas: "4",
        "sharing-strategy": "time-slicing",
      }),
    },
  ],
  [
    "mixed, with every GPU in MIG mode",
    [SMALL, { migs: [] }],
    { mig: "mixed", sharing: { gpu: sliced(false) } },
    { "mig.strategy": "mixed", "gpu.replicas": "0", ...migLabels("mig-1g.5gb", 2) },
  ],
])("the labels for %s are the vendor's", async (_, gpus, settings, more) => {
  expect(labelled(await snapshotOf(gpus), settings)).toEqual({ labels: wholeGpuLabels(2, more), warnings: [] });
});

test.each([[[SMALL, {}]], [[SMALL, { migs: [] }]], [[SMALL, { migs: ["3g.20gb"] }]]])(
  "under single, the layout %j is labelled as invalid",
  async (gpus) => {
    const zero = { "gpu.count": "0", "gpu.replicas": "0", "gpu.memory": "0", "gpu.sharing-strategy": "" };
    expect(labelled(await snapshotOf(gpus), { mig: "single" })).toEqual({
      labels: wholeGpuLabels(0, { ...zero, "mig.strategy": "single", "gpu.product": "NVIDIA-A100-MIG-INVALID" }),
      warnings: [expect.stringContaining("all of one profile")],
    });
  },
);

test("of several models, the one with the most whole GPUs is labelled", async () => {
  const found = labelled(await snapshotOf([SMALL, SMALL, SMALL, { model: "L4" }, { model: "T4" }, { model: "T4" }]));
  expect(found.labels).toMatchObject(labels({ "gpu.product": "T4", "gpu.count": "2" }));
  expect(found.warnings).toEqual([expect.stringContaining("3 models")]);
});

test.each([
  [7, "volta"],
  [7.5, "turing"],
  [8.9, "ada-lovelace"],
  [10.3, "blackwell"],
  [11, "undefined"],
  [12.1, "blackwell"],
])("compute capability %p is of the family %s", async (computeCapability, family) => {
  const snapshot = await snapshotOf([{}]);
  const [major, minor] = computeCapability.toFixed(1).split(".");
  expect(labelled({ ...snapshot, gpus: [{ ...snapshot.gpus[0], computeCapability }] }).labels).toMatchObject(
    labels({ "gpu.family": family, "gpu.compute.major": major, "gpu.compute.minor": minor }),
  );
});

test("a two-part driver version has an empty revision, and a clique needs all GPUs to agree", async () => {
  const fabric = (id) => ({
    moreXml: `<fabric><state>Completed</state><status>Success</status><cliqueId>${id}</cliqueId>
      <clusterUuid>AB010203-0405-0607-0809-0a0b0c0d0e0f</clusterUuid></fabric>`,
  });
  expect(labelled({ ...(await snapshotOf([fabric(7), {}])), driverVersion: "550.07" }).labels).toMatchObject(
    labels({
      "cuda.driver.minor": "07",
      "cuda.driver.rev": "",
      "gpu.clique": "ab010203-0405-0607-0809-0a0b0c0d0e0f.7",
    }),
  );
  expect(labelled(await snapshotOf([fabric(7), fabric(8)])).labels).not.toHaveProperty(["nvidia.com/gpu.clique"]);
});

test("any model, machine and driver version gives legal labels, and a long product keeps its suffix", async () => {
  const snapshot = await snapshotOf([{}]);
  const of = (model, type, driverVersion = "1.2") =>
    labelled(
      { ...snapshot, driverVersion, gpus: [{ ...snapshot.gpus[0], model }] },
      { machine: { ...MACHINE, type }, sharing: { gpu: sliced(false) } },
    ).labels;
  expect(of("A".repeat(80), "Box (rev 2) + GPU")).toMatchObject(
    labels({ "gpu.product": `${"A".repeat(56)}-SHARED`, "gpu.machine": "Box-rev-2-GPU" }),
  );
  const text = fc.string({ maxLength: 100, size: "max" });
  const isLegal = (value) => /^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$/.test(value);
  fc.assert(
    fc.property(text, text, text, (...texts) => Object.values(of(...texts)).every(isLegal)),
    { seed: 1 },
  );
});

test("sysfs gives the machine, the mode and a vGPU's host driver, but no vGPU label from a config that is cut short", async () => {
  const sys = scratchDirectory();
  const device = `${sys}/bus/pci/devices/0000:a0:00.0`;
  mkdirSync(device, { recursive: true });
  write(`${sys}/class/dmi/id/product_name`, "DGX A100\n");
  write(`${device}/vendor`, "0x10de\n");
  write(`${device}/class`, "0x030200\n");
  const config = Buffer.alloc(256);
  config.set([0x10], 6);
  config.set([0x40], 0x34);
  config.set([1, 0x50, 8], 0x40);
  config.set([9, 0, 31, ...Buffer.from("VF"), 7, 4, 1, 1, 0, 22, ...Buffer.from("570.86.10\0r570_00\0\0\0")], 0x50);
  const snapshot = await snapshotOf([{}]);
  const labelsWith = async (bytes) => {
    writeFileSync(`${device}/config`, bytes);
    return labelled(snapshot, { machine: await readMachineFacts(sys, ["0000:a0:00.0"]) }).labels;
  };
  const vgpu = {
    "vgpu.present": "true",
    "vgpu.host-driver-version": "570.86.10",
    "vgpu.host-driver-branch": "r570_00",
  };
  expect(await labelsWith(config)).toEqual(
    wholeGpuLabels(1, { "gpu.machine": "DGX-A100", "gpu.mode": "compute", ...vgpu }),
  );
  expect(Object.keys(await labelsWith(config.subarray(0, 64))).join()).not.toContain("vgpu");
});
