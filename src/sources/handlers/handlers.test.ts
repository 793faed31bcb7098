import { describe, expect, spyOn, test } from "bun:test";
import { join } from "node:path";
import { noticeNothing } from "../../runtime/file-watcher.ts";
import { scratchDirectory, write } from "../../testing/fixtures.ts";
import * as akriSearch from "../hardware/akri-search.ts";
import { debugEcho } from "./debug-echo.ts";
import { udev } from "./udev.ts";

const USB = "/devices/pci0000:00/0000:00:14.0/usb1";

async function discover(matches, details = "", properties = {}) {
  using _ = spyOn(akriSearch, "openAkriSearch").mockReturnValue({ run: async () => ({ matches, warnings: [] }) });
  const bytes = new Map(Object.entries(properties).map(([name, value]) => [name, Buffer.from(value)]));
  const discovery = udev({}, "/host/dev", { details: `udevRules: []\n${details}`, properties: bytes }, () => {});
  return (await discovery.scan(noticeNothing)).devices;
}

describe("udev", () => {
  test("gives each match its devpath and node", async () => {
    const [devpath, bare] = ["/devices/virtual/mem/null", "/devices/platform/x"];
    expect(await discover([{ devpath, node: "/dev/null" }, { devpath: bare }], "permissions: rw\nunknown: 1")).toEqual([
      {
        id: devpath,
        properties: { UDEV_DEVPATH: devpath, UDEV_DEVNODE: "/dev/null" },
        mounts: [],
        nodes: [{ hostPath: "/host/dev/null", containerPath: "/dev/null", permissions: "rw" }],
      },
      { id: bare, properties: { UDEV_DEVPATH: bare }, mounts: [], nodes: [] },
    ]);
  });

  test("groupRecursive folds matches under the topmost, and keeps port 1-10 out of 1-1", async () => {
    const matches = [
      { devpath: `${USB}/1-1`, node: "/dev/bus/usb/001/007" },
      { devpath: `${USB}/1-1/1-1:1.0/video4linux/video0`, node: "/dev/video0" },
      { devpath: `${USB}/1-10`, node: "/dev/bus/usb/001/010" },
    ];
    const devices = await discover(matches, "groupRecursive: true", { devicePluginResourceName: "akri.sh/my-cam" });
    expect(devices.map(({ properties }) => properties)).toEqual([
      {
        UDEV_DEVPATH: `${USB}/1-1`,
        UDEV_DEVNODE_0: "/dev/bus/usb/001/007",
        UDEV_DEVNODE_1: "/dev/video0",
        "USB_RESOURCE_AKRI_SH_MY-CAM_0": "1:7",
      },
      { UDEV_DEVPATH: `${USB}/1-10`, UDEV_DEVNODE_0: "/dev/bus/usb/001/010", "USB_RESOURCE_AKRI_SH_MY-CAM_0": "1:10" },
    ]);
    expect(devices[0].nodes.map(({ link, permissions }) => [link, permissions])).toEqual([
      ["0", "rwm"],
      ["1", "rwm"],
    ]);
  });

  test("tells KubeVirt of a PCI device, and hands over its VFIO group on request", async () => {
    const matches = [{ devpath: "/devices/pci0000:00/0000:00:1c.0/0000:03:00.1", iommuGroup: "7" }];
    const [plain] = await discover(matches, "", { devicePluginResourceName: "akri.sh/nic" });
    expect(plain).toMatchObject({ properties: { PCI_RESOURCE_AKRI_SH_NIC: "0000:03:00.1" }, nodes: [] });
    const [passed] = await discover(matches, "", { devicePluginResourceName: "akri.sh/nic", vfioPassthrough: "true" });
    expect(passed.nodes.map(({ containerPath }) => containerPath)).toEqual(["/dev/vfio/7", "/dev/vfio/vfio"]);
  });

  test.each([
    ["permissions: wr", "discoveryDetails: permissions must be one of r, w, m,"],
    ["groupRecursive: maybe", "discoveryDetails: groupRecursive must be true or false"],
    ["udevRules: KERNEL", "discoveryDetails: udevRules must be a list"],
    ["udevRules: [KERNEL==“video0”]", "udevRules.0 is no rule; curly quotes"],
    ["a: [", "at line 2"],
    ["#".repeat(300_000), "is longer than"],
  ])("refuses bad details (%#)", async (details, message) => {
    await expect(discover([], details)).rejects.toThrow(message);
  });
});

describe("debugEcho", () => {
  const open = (details, settings) => debugEcho({ details }, () => settings);

  test("has a device for each description, as typed, unless the file says OFFLINE", async () => {
    const availabilityFile = join(scratchDirectory(), "availability");
    const discovery = open("descriptions: [foo0, 0403]", { shared: true, availabilityFile });
    expect(await discovery.scan(noticeNothing)).toMatchObject({
      shared: true,
      devices: [{ id: "foo0", properties: { DEBUG_ECHO_DESCRIPTION: "foo0" } }, { id: "0403" }],
    });
    write(availabilityFile, "OFFLINE\n");
    expect((await discovery.scan(noticeNothing)).devices).toEqual([]);
  });

  test("follows a change of its settings at the next scan", async () => {
    const settings = { shared: false, availabilityFile: join(scratchDirectory(), "none") };
    const discovery = open("descriptions: [foo0]", settings);
    expect((await discovery.scan(noticeNothing)).shared).toBe(false);
    settings.shared = true;
    expect((await discovery.scan(noticeNothing)).shared).toBe(true);
  });

  test("passes on a warning about its details", async () => {
    const discovery = open("descriptions: []\nshared: true", { availabilityFile: join(scratchDirectory(), "none") });
    expect((await discovery.scan(noticeNothing)).warnings).toEqual(["discoveryDetails: shared is ignored"]);
  });

  test("needs descriptions", () => {
    expect(() => open("")).toThrow("discoveryDetails: descriptions is missing");
  });
});
