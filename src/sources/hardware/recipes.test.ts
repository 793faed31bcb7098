import { expect, test } from "bun:test";
import { rmSync } from "node:fs";
import { eventually } from "../../testing/eventually.ts";
import { write } from "../../testing/fixtures.ts";
import { linkTarget } from "../../testing/link-target.ts";
import { TestNode } from "../../testing/node.ts";
import { RECIPES } from "../../testing/recipes.ts";

/** Serves a recipe from the manual, with the host paths that it names moved into the test's own /dev. */
async function follow(heading, plugIn) {
  const { node, kubelet } = await TestNode.serving((node) => {
    plugIn(node.sysfs, node);
    return RECIPES.get(heading).resources.map(({ extraDevices = [], mounts = [], ...resource }) => ({
      ...resource,
      extraDevices: extraDevices.map((path) => node.path(path)),
      mounts: mounts.map((path) => node.path(path)),
    }));
  });
  const inContainer = ({ devices }) => devices.map(({ containerPath }) => containerPath.replace(node.root, ""));
  const offers = async (name) =>
    Object.fromEntries(
      await Promise.all(kubelet.healthy(name).map(async (id) => [id, inContainer(await kubelet.allocate(name, [id]))])),
    );
  return { node, kubelet, offers };
}

function gpu(sysfs, address, driver, number, numaNode) {
  const pci = sysfs.pci(address, driver, { numa_node: numaNode });
  const card = sysfs.add(`${pci}/drm/card${number}`, "drm", { node: `dri/card${number}` });
  sysfs.add(`${card}/card${number}-DP-1`, "drm");
  sysfs.add(`${pci}/drm/renderD${128 + number}`, "drm", { node: `dri/renderD${128 + number}` });
}

function twoGpus(sysfs, node) {
  gpu(sysfs, "0000:00:02.0", "i915", 1, "-1");
  gpu(sysfs, "0000:83:00.0", "amdgpu", 0, "1");
  node.plug("kfd");
}

test("serial stick", async () => {
  const { offers } = await follow("Serial stick", (sysfs) => sysfs.stick("1-1", "ttyUSB3", "A7K2"));
  expect(await offers("example.com/zigbee")).toEqual({ "usb-A7K2-if00-ttyUSB": ["/dev/zigbee"] });
});

test("a Coral is one device before and after its firmware loads", async () => {
  const plugged = [];
  const { node, kubelet, offers } = await follow("Coral", (sysfs) => {
    plugged.push(sysfs.usb("2-1", { idVendor: "1a6e", idProduct: "089a" }));
    sysfs.add(`${sysfs.pci("0000:05:00.0", "apex")}/apex/apex_0`, "apex", { node: "apex_0" });
  });
  expect(await offers("example.com/coral-pcie")).toEqual({ "pci-0000:05:00.0-apex_": ["/dev/apex_0"] });
  const { ids, reply } = await kubelet.admit("holder", "example.com/coral");
  const before = linkTarget(reply.devices[0].hostPath);
  node.sysfs.remove(plugged[0]);
  node.sysfs.usb("2-1", { idVendor: "18d1", idProduct: "9302" });
  await eventually(() => expect(linkTarget(reply.devices[0].hostPath)).not.toBe(before));
  await node.holds("example.com/coral", ids);
  expect(await kubelet.allocate("example.com/coral", ids)).toEqual(reply);
});

test("camera", async () => {
  const { offers } = await follow("Camera", (sysfs) => {
    const video = sysfs.usbInterface(sysfs.usb("1-1", { serial: "CAM1" }), 0, "uvcvideo");
    for (const index of [0, 1]) {
      sysfs.add(`${video}/video4linux/video${index + 2}`, "video4linux", {
        node: `video${index + 2}`,
        attributes: { index },
      });
    }
  });
  expect(await offers("example.com/camera")).toEqual({ "usb-CAM1-if00-video": ["/dev/video0"] });
});

test("sound card", async () => {
  const { offers } = await follow("Sound card", (sysfs) => {
    const card = sysfs.add(`${sysfs.pci("0000:00:1f.3", "snd_hda_intel")}/sound/card1`, "sound");
    for (const name of ["controlC1", "pcmC1D0c", "pcmC1D0p", "pcmC1D3p"])
      sysfs.add(`${card}/${name}`, "sound", { node: `snd/${name}` });
    sysfs.add("/devices/virtual/sound/timer", "sound", { node: "snd/timer" });
  });
  expect(await offers("example.com/sound")).toEqual({
    "pci-0000:00:1f.3": ["controlC1", "pcmC1D0c", "pcmC1D0p", "pcmC1D3p", "timer"].map((name) => `/dev/snd/${name}`),
  });
});

test("Intel GPU", async () => {
  const { offers } = await follow("Intel GPU", twoGpus);
  const offered = await offers("example.com/intel-gpu");
  expect(Object.keys(offered)).toHaveLength(10);
  expect(offered["pci-0000:00:02.0-renderD"]).toEqual(["/dev/dri/renderD129"]);
});

test("AMD GPU", async () => {
  const { kubelet, offers } = await follow("AMD GPU", twoGpus);
  expect(await offers("example.com/amd-gpu")).toEqual({
    "pci-0000:83:00.0": ["/dev/dri/card0", "/dev/dri/renderD128", "/dev/kfd"],
  });
  expect(kubelet.lists.get("example.com/amd-gpu")[0].topology.nodes).toMatchObject([{ ID: 1n }]);
});

test("VFIO, also when the groups are renumbered", async () => {
  const functions = [];
  const bind = (sysfs, group) => {
    functions.push(
      ...["0000:3b:00.0", "0000:3b:00.1"].map((address) => sysfs.pci(address, "vfio-pci", { numa_node: "0" }, group)),
    );
  };
  const { node, kubelet, offers } = await follow("VFIO", (sysfs, node) => {
    bind(sysfs, 12);
    sysfs.pci("0000:af:00.0", "ice", {}, 40);
    for (const name of ["12", "vfio"]) node.plug(`vfio/${name}`);
  });
  expect(await offers("example.com/vfio")).toEqual({ "pci-0000:3b:00.0": ["/dev/vfio/12", "/dev/vfio/vfio"] });
  expect(kubelet.lists.get("example.com/vfio")[0].topology.nodes).toMatchObject([{ ID: 0n }]);
  const { reply } = await kubelet.admit("holder", "example.com/vfio");
  expect(reply.envs).toEqual({ PCI_ADDRESSES: "0000:3b:00.0,0000:3b:00.1" });

  for (const devpath of functions.splice(0)) node.sysfs.remove(devpath);
  rmSync(node.path("dev/vfio/12"));
  bind(node.sysfs, 15);
  node.plug("vfio/15");
  await eventually(() => expect(linkTarget(reply.devices[0].hostPath)).toEndWith("/vfio/15"));
});

test("PCI devices without a node are offered, with their NUMA node, to a rule that asks for PCI", async () => {
  const { kubelet } = await TestNode.serving(({ sysfs }) => {
    sysfs.pci("0000:af:00.0", "ice", { numa_node: "1" });
    return [{ name: "example.com/nic", udev: 'SUBSYSTEM=="pci", DRIVER=="ice"' }];
  });
  expect(kubelet.lists.get("example.com/nic")).toMatchObject([
    { ID: "pci-0000:af:00.0", topology: { nodes: [{ ID: 1n }] } },
  ]);
});

test("an AMD GPU's partitions count only while they are in use", async () => {
  const { offers } = await follow("Partitions of an AMD GPU", (sysfs, node) => {
    twoGpus(sysfs, node);
    for (const index of [0, 1, 2]) {
      const partition = sysfs.add(`/devices/platform/amdgpu_xcp_${index}`, "platform");
      for (const name of [`card${index + 2}`, `renderD${index + 130}`])
        sysfs.add(`${partition}/drm/${name}`, "drm", { node: `dri/${name}` });
    }
    for (const [index, minor] of [0, 128, 130].entries()) {
      write(
        node.path(`sys/class/kfd/kfd/topology/nodes/${index}/properties`),
        `simd_count 4\ndrm_render_minor ${minor}\n`,
      );
    }
  });
  expect(await offers("example.com/amd-partition")).toEqual({
    "pci-0000:83:00.0": ["/dev/dri/card0", "/dev/dri/renderD128", "/dev/kfd"],
    "platform-amdgpu_xcp_0": ["/dev/dri/card2", "/dev/dri/renderD130", "/dev/kfd"],
  });
});

test("iommufd", async () => {
  const { offers } = await follow("VFIO with iommufd", (sysfs, node) => {
    for (const name of ["vfio/vfio", "vfio/14", "iommu"]) node.plug(name);
    for (const index of [0, 1]) {
      const pci = sysfs.pci(`0000:01:00.${index}`, "vfio-pci", {}, 14);
      sysfs.add(`${pci}/vfio-dev/vfio${index}`, "vfio-dev", { node: `vfio/devices/vfio${index}` });
    }
  });
  expect(await offers("example.com/iommufd")).toEqual({
    "pci-0000:01:00.0": ["/dev/vfio/devices/vfio0", "/dev/vfio/devices/vfio1", "/dev/iommu"],
  });
});

test("DVB", async () => {
  const { offers } = await follow("TV tuner", (sysfs) => {
    const usb = sysfs.usb("1-1", { serial: "TV1" });
    for (const name of ["demux0", "frontend0"])
      sysfs.add(`${usb}/dvb/dvb0.${name}`, "dvb", { node: `dvb/adapter0/${name}` });
  });
  expect(await offers("example.com/tuner")).toEqual({
    "usb-TV1": ["/dev/dvb/adapter0/demux0", "/dev/dvb/adapter0/frontend0"],
  });
});

test("RDMA", async () => {
  const { offers } = await follow("RDMA", (sysfs, node) => {
    node.plug("infiniband/rdma_cm");
    const pci = sysfs.pci("0000:3b:00.0", "mlx5_core");
    sysfs.add(`${pci}/infiniband_mad/umad0`, "infiniband_mad", { node: "infiniband/umad0" });
    sysfs.add(`${pci}/infiniband_verbs/uverbs0`, "infiniband_verbs", { node: "infiniband/uverbs0" });
  });
  const offered = await offers("example.com/rdma");
  expect(Object.keys(offered)).toHaveLength(100);
  expect(offered["pci-0000:3b:00.0::1"]).toEqual(["/dev/infiniband/uverbs0", "/dev/infiniband/rdma_cm"]);
});
