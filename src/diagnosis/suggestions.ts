import { join } from "node:path";
import type * as v from "valibot";
import type { Directories } from "../config/config.ts";
import type { ResourceSchema } from "../config/resource-schema.ts";
import { listDirectory, stat } from "../runtime/async-files.ts";
import { noticeNothing } from "../runtime/file-watcher.ts";
import { some } from "../runtime/text.ts";
import { DeviceTree } from "../sources/hardware/device-tree.ts";
import type { MatchedNode } from "../sources/hardware/identify.ts";
import { findSelected } from "../sources/hardware/selected.ts";
import { udevRule } from "../sources/hardware/udev.ts";
import { isolatedCpus } from "../sources/isolated-cpus.ts";

type ResourceInput = v.InferInput<typeof ResourceSchema>;

export interface Suggestion {
  /** A line for each piece of hardware that the resource would select. */
  readonly about: readonly string[];
  readonly resource: ResourceInput;
}

interface Kind {
  readonly name: string;
  readonly rule: string;
  readonly settings?: Partial<ResourceInput>;
}

const SHARED = { replicas: 10 };

const KINDS: readonly Kind[] = [
  { name: "serial", rule: 'SUBSYSTEM=="tty", SUBSYSTEMS=="usb"' },
  { name: "camera", rule: 'SUBSYSTEM=="video4linux", ATTR{index}=="0"' },
  { name: "sound", rule: 'SUBSYSTEM=="sound", KERNEL=="controlC*|pcmC*"', settings: { group: "hardware" } },
  { name: "hidraw", rule: 'SUBSYSTEM=="hidraw"' },
  { name: "gpu", rule: 'SUBSYSTEM=="drm", KERNEL=="renderD*"', settings: SHARED },
  { name: "accelerator", rule: 'SUBSYSTEM=="accel|apex"' },
  {
    name: "vfio",
    rule: 'SUBSYSTEM=="pci", DRIVER=="vfio-pci"',
    settings: { envFromAttributes: { PCI_ADDRESSES: "pciAddress" } },
  },
  { name: "usb", rule: 'SUBSYSTEM=="usb", ATTR{bDeviceClass}!="09"' },
];

const VIRTUAL = { fuse: "fuse", tun: "net/tun", kvm: "kvm", "vhost-net": "vhost-net", uinput: "uinput" };

/** Lists this machine's commonly used devices, each with a resource that would offer it. */
export async function suggest(directories: Directories): Promise<Suggestion[]> {
  const tree = new DeviceTree(directories);
  const suggestions: Suggestion[] = [];
  const covered = new Set<string | undefined>();
  for (const kind of KINDS) {
    const { found } = await findSelected(tree, [udevRule(kind.rule)]);
    // A raw /dev/bus/usb node is suggested only if the device has no more specific one, such as a tty.
    const matches = found.filter(({ attributes }) => kind.name !== "usb" || !covered.has(attributes.port));
    for (const { attributes } of matches) covered.add(attributes.port);
    const models = Map.groupBy(matches, ({ attributes }) =>
      [attributes.vendor, attributes.product].filter(Boolean).join("-"),
    );
    for (const [model, sameModel] of models) {
      const name = `example.com/${kind.name}${models.size > 1 && model ? `-${model}` : ""}`;
      suggestions.push({
        about: describeAll(sameModel),
        resource: { name, ...selectorFor(kind, sameModel[0]), ...kind.settings },
      });
    }
  }

  for (const [name, node] of Object.entries(VIRTUAL)) {
    const path = join(directories.dev, node);
    if (await stat(path))
      suggestions.push({ about: [path], resource: { name: `example.com/${name}`, paths: [path], ...SHARED } });
  }
  const gpus = (await listDirectory(directories.dev)).filter((name) => /^nvidia\d+$/.test(name));
  if (gpus.length > 0) {
    const about = [some(gpus.sort().map((name) => join(directories.dev, name)))];
    suggestions.push({ about, resource: { name: "nvidia.com/gpu", nvidia: {} } });
  }
  const cpus =
    (await stat(join(directories.sys, "devices/system/cpu/isolated"))) &&
    (await isolatedCpus(directories).scan(noticeNothing));
  if (cpus?.devices.length) {
    const numbers = cpus.devices.map(({ id }) => id);
    const pinning = "Only StarlingX's kubelet pins a pod to its CPUs. Elsewhere the pod pins itself to $ISOLATED_CPUS.";
    const about = [`Isolated CPUs ${some(numbers, 16)}`, pinning, ...cpus.warnings];
    const envFromAttributes = { ISOLATED_CPUS: "cpu" } as const;
    suggestions.push({ about, resource: { name: "windriver.com/isolcpus", isolatedCpus: true, envFromAttributes } });
  }
  return suggestions;
}

/** Only IDs that the kernel has formatted go into a selector; names and serials stay in comments. */
function selectorFor({ name, rule }: Kind, example: MatchedNode | undefined): Partial<ResourceInput> {
  const { vendor, product, port, subsystem } = example?.attributes ?? {};
  if (!vendor || !product) return { udev: [rule] };
  if (port && name === "usb") return { usb: [{ vendor, product }] };
  if (port && ["serial", "hidraw"].includes(name)) return { usb: [{ vendor, product, subsystem }] };
  const ids = port
    ? `ATTRS{idVendor}=="${vendor}", ATTRS{idProduct}=="${product}"`
    : `ATTRS{vendor}=="0x${vendor}", ATTRS{device}=="0x${product}"`;
  return { udev: [`${rule}, ${ids}`] };
}

function describeAll(found: readonly MatchedNode[]): string[] {
  const devices = Map.groupBy(found, ({ location, name }) => location?.port ?? name);
  return Array.from(devices.values(), (parts) => {
    const { manufacturer, model, serial, port, pciAddress, driver } = parts[0]?.attributes ?? {};
    const facts = [
      [manufacturer, model].filter(Boolean).join(" "),
      serial && `serial ${serial}`,
      port && `port ${port}`,
      pciAddress && `PCI ${pciAddress}`,
      driver && `driver ${driver}`,
    ];
    const nodes = some(parts.flatMap(({ nodes }) => nodes.map(({ hostPath }) => hostPath)));
    return [nodes, facts.filter(Boolean).join(", ")].filter(Boolean).join(": ");
  });
}
