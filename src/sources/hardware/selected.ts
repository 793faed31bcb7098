import { join, relative } from "node:path";
import type { ResourceSpec } from "../../config/config.ts";
import type { DeviceNode } from "../../model/device.ts";
import { firstExisting, listDirectory, stat } from "../../runtime/async-files.ts";
import { inBatches } from "../../runtime/in-batches.ts";
import { count, some } from "../../runtime/text.ts";
import { hardwareOf } from "../hardware-keys.ts";
import { HungPaths } from "../hung-paths.ts";
import { describe } from "./describe.ts";
import type { DeviceTree } from "./device-tree.ts";
import type { MatchedNode } from "./identify.ts";
import type { Rule } from "./rule.ts";
import type { Roots, SysDevice } from "./sys-device.ts";

type VfioNodes = NonNullable<ResourceSpec["vfio"]>;

/** Finds the devices that the rules select, with the device nodes that a container would get. */
export async function findSelected(
  tree: DeviceTree,
  rules: readonly Rule[],
  vfioNodes: VfioNodes = "group",
): Promise<{ found: MatchedNode[]; warnings: string[]; doubt?: string }> {
  const matches = new Map<string, SysDevice>();
  const hung = new HungPaths();
  const askedForPci = new Set<string>();
  for (const rule of rules) {
    // A rule without a SUBSYSTEM clause wants every subsystem, which asking for "mem" reveals.
    const onlyPci = rule.parts.wantsSubsystem("pci") && !rule.parts.wantsSubsystem("mem");
    for (const device of await rule.select(tree, hung)) {
      matches.set(device.devpath, device);
      if (onlyPci) askedForPci.add(device.devpath);
    }
  }
  const devices = [...matches.values()].sort((one, other) => (one.devpath < other.devpath ? -1 : 1));

  const withoutNode: string[] = [];
  const vfioGroups = new Map<SysDevice, string | undefined>();
  const findPlain = async (device: SysDevice): Promise<MatchedNode[]> => {
    if (await isVfio(device)) {
      vfioGroups.set(device, await device.linkName("iommu_group"));
      return [];
    }
    const [description, node] = await Promise.all([describe(device), device.node()]);
    const described = { ...description, hardware: [device.devpath] };
    // Checked last, so that the sysfs reads above are known to have been complete.
    if (node && (await device.ownsNode(node))) return [{ ...described, name: node, nodes: [toNode(tree.roots, node)] }];
    // Of devices without a node, only PCI ones that were asked for are kept: parent keys also match USB interfaces.
    if (!node && askedForPci.has(device.devpath)) return [{ ...described, name: device.name, nodes: [] }];
    withoutNode.push(node ? `${device.name} (${join(tree.roots.dev, node)} is missing)` : device.name);
    return [];
  };
  const plain = await inBatches(devices, (device) => findPlain(device).catch(hung.skip));
  const groups = Map.groupBy(
    devices.filter((device) => vfioGroups.has(device)),
    (device) => vfioGroups.get(device),
  );
  const vfio = await inBatches([...groups], ([group, members]) =>
    findVfio(tree.roots, group, members, vfioNodes).catch(hung.skip),
  );
  const found = [...plain, ...vfio].flatMap((one) => one ?? []);

  const unusable = found.length === 0 && withoutNode.length > 0;
  const warning = `the rules match ${count(withoutNode.length, "device")}, but none has a device file: ${some(withoutNode.sort())}`;
  return { found, warnings: [...(unusable ? [warning] : []), ...hung.warnings()], doubt: hung.doubt };
}

async function isVfio(device: SysDevice): Promise<boolean> {
  // Vendors' variants, such as mlx5_vfio_pci, work the same way.
  return device.subsystem === "pci" && /vfio.pci$/.test((await device.driver()) ?? "");
}

/** An IOMMU group can be opened by one process only, so its functions are one device. */
async function findVfio(
  roots: Roots,
  group: string | undefined,
  members: readonly SysDevice[],
  wanted: VfioNodes,
): Promise<MatchedNode> {
  const first = members[0] as SysDevice;
  const description = await describe(first);
  const attributes = { ...description.attributes, pciAddress: members.map(({ name }) => name).join() };
  const node = await firstExisting([`${roots.dev}/vfio/${group}`, `${roots.dev}/vfio/noiommu-${group}`]);
  const groupNodes = node ? [toNode(roots, relative(roots.dev, node)), toNode(roots, "vfio/vfio")] : [];
  const iommufd = wanted === "group" ? [] : await iommufdNodes(roots, members);
  const nodes = [...(wanted === "iommufd" ? [] : groupNodes), ...(iommufd ?? [])];
  const reasons = [
    !group && "it is in no IOMMU group; is the IOMMU on?",
    !node && wanted !== "iommufd" && `/dev/vfio/${group} is missing`,
    !iommufd && "it lacks iommufd's device files, which need Linux 6.6 with CONFIG_VFIO_DEVICE_CDEV",
  ];
  // The group counts however it is opened, so that two resources with a function each are seen to overlap.
  const groupKeys = [...(await hardwareOf(roots.sys, groupNodes)), ...(group ? [`/kernel/iommu_groups/${group}`] : [])];
  const hardware = [...members.map(({ devpath }) => devpath), ...groupKeys];
  return {
    ...description,
    attributes,
    name: first.name,
    nodes,
    unhealthyReason: reasons.find(Boolean) || undefined,
    hardware,
  };
}

/** The node of each function, then /dev/iommu. Undefined if one is missing. */
async function iommufdNodes(roots: Roots, members: readonly SysDevice[]): Promise<DeviceNode[] | undefined> {
  const own = await inBatches(members, async ({ path, name: address }) => {
    const [name = "none"] = await listDirectory(join(path, "vfio-dev"));
    return { ...toNode(roots, `vfio/devices/${name}`), link: address };
  });
  const nodes = [...own, toNode(roots, "iommu")];
  return (await inBatches(nodes, ({ hostPath }) => stat(hostPath))).every(Boolean) ? nodes : undefined;
}

function toNode(roots: Roots, name: string): DeviceNode {
  return { hostPath: join(roots.dev, name), containerPath: join("/dev", name), permissions: "rw" };
}
