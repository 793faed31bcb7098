import { dirname, join, relative } from "node:path";
import * as v from "valibot";
import type { DeviceNode } from "../../model/device.ts";
import type { DiscoveredDevice, DiscoveryRequest } from "../../model/discovered.ts";
import { akriRule } from "../hardware/akri-rule.ts";
import { openAkriSearch, type UdevMatch } from "../hardware/akri-search.ts";
import { DeviceTree } from "../hardware/device-tree.ts";
import { explain } from "../hardware/explain.ts";
import type { HardwareSources } from "../hardware/hardware.ts";
import type { Roots } from "../hardware/sys-device.ts";
import { CURLY_QUOTE, Flag, oneOf, parseDetails } from "./details.ts";
import type { Discovery } from "./handler.ts";

const MAX_RULES = 256;
const PCI_ADDRESS = /^[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$/;

const Rule = v.pipe(
  v.string("must be text"),
  v.check((text) => !CURLY_QUOTE.test(text), "is no rule"),
);

const DETAILS = {
  udevRules: v.pipe(v.array(Rule, "must be a list"), v.maxLength(MAX_RULES, `is limited to ${MAX_RULES} rules`)),
  groupRecursive: v.optional(Flag, "false"),
  permissions: v.optional(oneOf("r", "w", "m", "rw", "rm", "wm", "rwm"), "rwm"),
};

interface DeviceOptions {
  readonly grouped: boolean;
  readonly permissions: string;
  /** The host's /dev directory. */
  readonly dev: string;
  /** The resource's name as KubeVirt spells it in variables. */
  readonly kubeVirt?: string;
  readonly vfio: boolean;
}

/** Akri's udev handler. */
export function udev(
  hardware: HardwareSources,
  dev: string,
  { details, properties }: DiscoveryRequest,
  changed: () => void,
): Discovery {
  const { udevRules, groupRecursive, permissions, warnings: detailWarnings } = parseDetails(details, DETAILS);
  const property = (name: string): string => new TextDecoder().decode(properties.get(name));
  const options: DeviceOptions = {
    grouped: groupRecursive,
    permissions,
    dev,
    kubeVirt: property("devicePluginResourceName").toUpperCase().replace(/[./]/g, "_") || undefined,
    vfio: property("vfioPassthrough") === "true",
  };
  const search = openAkriSearch(hardware, udevRules, changed);
  return {
    async scan() {
      const { matches, warnings } = await search.run();
      const devpaths = new Set(groupRecursive ? matches.map(({ devpath }) => devpath) : []);
      const groups = Map.groupBy(matches, ({ devpath }) => topmost(devpath, devpaths));
      return {
        devices: Array.from(groups, ([id, members]) => toDevice(id, members, options)),
        shared: false,
        warnings: [...detailWarnings, ...warnings],
      };
    },
    close: () => search.close(),
  };
}

/** For `doctor`: names the nearest device for each rule that matches nothing. */
export async function explainUdev(details: string, roots: Roots): Promise<string[]> {
  const tree = new DeviceTree(roots);
  const misses = await Promise.all(
    parseDetails(details, DETAILS).udevRules.map((text) => explain(tree, akriRule(text).rule)),
  );
  return misses.filter((miss) => miss !== undefined);
}

/** The highest of the candidates at or above a devpath. Whole segments are compared, so 1-10 is not below 1-1. */
function topmost(devpath: string, candidates: ReadonlySet<string>): string {
  let top = devpath;
  for (let above = dirname(devpath); above.length > 1; above = dirname(above)) if (candidates.has(above)) top = above;
  return top;
}

function toDevice(id: string, members: readonly UdevMatch[], options: DeviceOptions): DiscoveredDevice {
  const { grouped, permissions, dev, kubeVirt, vfio } = options;
  const properties: Record<string, string> = { UDEV_DEVPATH: id };
  const nodes: DeviceNode[] = [];
  const hostPathOf = (node: string): string => join(dev, relative("/dev", node));

  for (const [index, { devpath, node }] of members.entries()) {
    if (node === undefined) continue;
    const suffix = grouped ? `_${index}` : "";
    properties[`UDEV_DEVNODE${suffix}`] = node;
    // Real hardware gets a link, since a replug may renumber its node. A virtual device keeps its node.
    const link = devpath.startsWith("/devices/virtual/") ? undefined : String(index);
    nodes.push({ hostPath: hostPathOf(node), containerPath: node, permissions, ...(link && { link }) });
    const [, bus, number] = /^\/dev\/bus\/usb\/(\d+)\/(\d+)$/.exec(node) ?? [];
    if (kubeVirt && bus) properties[`USB_RESOURCE_${kubeVirt}${suffix}`] = `${Number(bus)}:${Number(number)}`;
  }

  const segments = id.split("/");
  const address = segments.findLast((segment) => PCI_ADDRESS.test(segment));
  if (kubeVirt && address && !segments.some((segment) => segment.startsWith("usb"))) {
    properties[`PCI_RESOURCE_${kubeVirt}`] = address;
    const group = members[0]?.iommuGroup;
    for (const node of vfio && group ? [`/dev/vfio/${group}`, "/dev/vfio/vfio"] : []) {
      nodes.push({ hostPath: hostPathOf(node), containerPath: node, permissions: "rwm" });
    }
  }
  return { id, properties, mounts: [], nodes };
}
