import * as v from "valibot";
import { APIS } from "../model/backend.ts";
import { ATTRIBUTES } from "../model/device.ts";
import { REPLICA_ID_SCHEMES, type ReplicaIdScheme, resourceNameError } from "../model/names.ts";
import { ON_REPLUG } from "../model/replug.ts";
import { ROUTES } from "../model/resource.ts";
import { GenericGroup } from "./generic-schema.ts";
import { HandlerSource } from "./handler-schema.ts";
import { UdevRule, UsbSelector } from "./hardware-schema.ts";
import { OnvifSource, OpcuaSource } from "./network-schema.ts";
import { NvidiaSchema } from "./nvidia-schema.ts";
import { AbsolutePath, about, EnvName, listOf, unless, wholeNumber } from "./values.ts";

const PathPattern = v.pipe(
  AbsolutePath,
  unless((pattern) => {
    if (pattern.includes("**")) return "** is not supported; write one * for each level";
    if (/,\s*\/|\s\/dev\//.test(pattern)) return "looks like several paths; write them as a list: [/dev/a, /dev/b]";
    const unclosed = pattern.split("/").some((segment) => /\[[^\]]*$|\{[^}]*$/.test(segment.replace(/\\./g, "")));
    return unclosed ? "has a [ or { that is not closed before the next /" : undefined;
  }),
);

const Mount = v.pipe(
  v.union([
    AbsolutePath,
    v.strictObject({
      hostPath: AbsolutePath,
      containerPath: about("Default: the host path.", v.optional(AbsolutePath)),
      readOnly: v.optional(v.boolean()),
    }),
  ]),
  v.transform((mount) => {
    if (typeof mount === "string") return { hostPath: mount, containerPath: mount, readOnly: false };
    return { containerPath: mount.hostPath, readOnly: false, ...mount };
  }),
);

const Owner = v.strictObject({
  uid: v.optional(wholeNumber(0, 2 ** 32 - 2)),
  gid: v.optional(wholeNumber(0, 2 ** 32 - 2)),
  mode: about(
    "In octal, such as 0660.",
    v.optional(v.pipe(v.string(), v.trim(), v.regex(/^(0o?)?[0-7]{3}$/, "must be an octal mode such as 0660"))),
  ),
});

const SocketName = v.pipe(
  v.string(),
  v.regex(/^\w[\w.-]*\.sock$/, 'must be a plain file name that ends in ".sock"'),
  v.notValue("kubelet.sock", "is kubelet's own socket"),
);

const SOURCES = {
  paths: about("Device files, as paths or globs. Each match is one device.", v.optional(listOf(PathPattern))),
  udev: about("Udev match rules. A device that matches any of them is selected.", v.optional(listOf(UdevRule))),
  usb: about("USB devices. One that matches any of these is selected.", v.optional(listOf(UsbSelector))),
  isolatedCpus: about("The CPUs that the kernel has isolated.", v.optional(v.boolean())),
  nvidia: about("NVIDIA GPUs.", v.optional(NvidiaSchema)),
  handler: about("The devices that an external discovery handler lists.", v.optional(HandlerSource)),
  onvif: about("ONVIF cameras on the node's networks.", v.optional(OnvifSource)),
  opcua: about("OPC UA servers.", v.optional(OpcuaSource)),
  generic: about("Groups, as generic-device-plugin has them, with its IDs.", v.optional(v.array(GenericGroup))),
};

export type SourceKey = keyof typeof SOURCES;
export const SOURCE_KEYS = Object.keys(SOURCES) as SourceKey[];

/** The sources that take no containerPath, group or ids, and why. */
const SHAPES_ITS_OWN_DEVICES: Partial<Record<SourceKey, string>> = {
  nvidia: "NVIDIA's software expects its own paths and UUIDs",
  generic: "its groups say all of that",
  handler: "the handler says all of that",
  onvif: "a camera has no device file, and its URL and UUID are its ID",
  opcua: "a server has no device file, and its URL is its ID",
};

const ONLY_FOR: Partial<Record<keyof WrittenResource, readonly SourceKey[]>> = {
  owner: ["paths", "udev", "usb"],
  links: ["paths", "udev", "usb"],
  vfio: ["udev"],
  kfd: ["udev"],
  onReplug: ["paths", "udev", "usb", "generic", "handler"],
};

const NOT_FOR_DRA: Partial<Record<SourceKey, string>> = {
  isolatedCpus: "kubelet pins only a device plugin's CPUs",
  generic: "it is there to keep a device plugin's IDs; use paths or usb",
  handler: "a handler gives variables, not attributes to select by",
  onvif: "a camera gives variables, not attributes to select by",
  opcua: "a server gives variables, not attributes to select by",
};

const ResourceKeys = v.strictObject({
  name: about("What pods request, as DOMAIN/NAME.", v.pipe(v.string(), v.trim(), unless(resourceNameError))),
  ...SOURCES,
  api: about("How Kubernetes is offered the devices.", v.optional(v.picklist(APIS), "device-plugin")),
  group: about("Which matches make up one device.", v.optional(v.picklist(["none", "hardware", "all"]), "none")),
  ids: about("What a physical device's ID comes from.", v.optional(v.picklist(["serial", "port", "path"]), "serial")),
  replicas: about("How many containers may share each device.", v.optional(wholeNumber(1, 1_000_000), 1)),
  replicaIds: about("How replicas are named to kubelet.", v.optional(v.picklist(REPLICA_ID_SCHEMES))),
  placement: about(
    "Whether replicas are taken from the least or the most used device, or as kubelet likes.",
    v.optional(v.picklist(["spread", "pack", "none"])),
  ),
  containerPath: about("Where the device file appears; a directory if it ends in a slash.", v.optional(AbsolutePath)),
  permissions: about(
    "The container's access: read, write, mknod.",
    v.optional(v.pipe(v.string(), v.regex(/^[rwm]{1,3}$/, "must be letters from rwm"))),
  ),
  owner: about("The owner and mode of the device files in the container. Default: as on the host.", v.optional(Owner)),
  links: about("Links on the host, as paths or globs, to make in the container too.", v.optional(v.array(PathPattern))),
  vfio: about(
    "Whether a VFIO device comes with its group's device file, iommufd's, or both. Default: group.",
    v.optional(v.picklist(["group", "iommufd", "both"])),
  ),
  kfd: about("Keep only the AMD GPUs and partitions that are in the KFD topology.", v.optional(v.boolean())),
  extraDevices: about(
    "Device files that come with every device, such as /dev/kfd.",
    v.optional(v.array(AbsolutePath), []),
  ),
  mounts: about("Files and directories that come with every device.", v.optional(v.array(Mount), [])),
  env: about(
    "Variables to set in the container.",
    v.optional(
      v.record(
        EnvName,
        v.pipe(
          v.string(),
          unless((value) => (value.includes("\0") ? "must not contain NUL" : undefined)),
        ),
      ),
      {},
    ),
  ),
  envFromAttributes: about(
    "Variables to set to an attribute of the devices granted, joined with commas.",
    v.optional(v.record(EnvName, v.picklist(ATTRIBUTES)), {}),
  ),
  vanished: about(
    "What becomes of a device that is no longer found.",
    v.optional(v.picklist(["unhealthy-while-held", "unhealthy", "remove"])),
  ),
  onReplug: about(
    "What is done for a running container whose device is replugged. Default: repair.",
    v.optional(v.picklist(ON_REPLUG)),
  ),
  evictAfterSeconds: about(
    "With cluster, evict a pod whose device has been gone this long. Default: never.",
    v.optional(wholeNumber(0, 31_536_000)),
  ),
  optional: about("Many nodes lack this hardware, so having none is no problem.", v.optional(v.boolean())),
  registerEmpty: about("Register, with a count of 0, while there is no device.", v.optional(v.boolean())),
  checkBeforeStart: about("Keep a container from starting on an unhealthy device.", v.optional(v.boolean(), false)),
  socket: about("The socket's file name. Default: DOMAIN-NAME.sock.", v.optional(SocketName)),
  registration: about("Overrides the top-level setting.", v.optional(v.picklist(ROUTES))),
});

export type WrittenResource = v.InferOutput<typeof ResourceKeys>;

export const ResourceSchema = v.pipe(ResourceKeys, unless(resourceError));

/** A resource that has passed the schema has exactly one. */
export function sourceOf(resource: WrittenResource): SourceKey {
  const source = SOURCE_KEYS.find((key) => resource[key]);
  if (!source) throw new Error(`needs a source of devices: one of ${SOURCE_KEYS.join(", ")}`);
  return source;
}

export function replicaIdsOf({ replicaIds, generic }: WrittenResource): ReplicaIdScheme {
  return replicaIds ?? (generic ? "sha1" : "plain");
}

function resourceError(resource: WrittenResource): string | undefined {
  const { replicas, group, containerPath, ids, vanished = "remove" } = resource;
  const source = sourceOf(resource);
  const given = SOURCE_KEYS.filter((key) => resource[key]);
  if (given.length > 1) return `has ${given.join(" and ")}, but a resource takes one source`;
  if (source === "isolatedCpus" && (replicas > 1 || group !== "none")) {
    return "isolatedCpus takes no replicas or group: StarlingX's kubelet panics on an ID that is not a CPU number";
  }
  if (SHAPES_ITS_OWN_DEVICES[source] && (containerPath || group !== "none" || ids !== "serial")) {
    return `${source} takes no containerPath, group or ids: ${SHAPES_ITS_OWN_DEVICES[source]}`;
  }
  if (source === "generic" && replicas > 1) return "generic takes no replicas: give each group a count";
  const misplaced = Object.entries(ONLY_FOR).find(([key, sources]) => key in resource && !sources.includes(source));
  if (misplaced) return `${misplaced[0]} goes only with ${misplaced[1].join(", ")}`;
  if (replicaIdsOf(resource) === "sha1" && vanished !== "remove") {
    return "sha1 IDs go only with vanished: remove, since a hash cannot be traced back to a device that is gone";
  }
  const isOnePath = resource.paths?.length === 1 && !/[*?[{]/.test(resource.paths.join());
  if (replicaIdsOf(resource) === "index" && !(isOnePath && vanished === "remove")) {
    return "index IDs go only with a single path and vanished: remove, since they do not name a device";
  }
  return resource.api === "dra" ? draError(resource, source) : undefined;
}

function draError(resource: WrittenResource, source: SourceKey): string | undefined {
  if (NOT_FOR_DRA[source]) return `${source} makes no sense with api: dra, since ${NOT_FOR_DRA[source]}`;
  if (resource.nvidia?.listStrategy.includes("cdi-annotations")) return "DRA cannot pass cdi-annotations; use cdi-cri";
  const idle = (["placement", "checkBeforeStart", "socket", "registration"] as const).find((key) => resource[key]);
  return idle && `${idle} is for the device plugin API, and would have no effect with api: dra`;
}
