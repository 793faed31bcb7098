import * as v from "valibot";
import { parseListenAddress } from "../model/listen-address.ts";
import { KUBELET_KUBECONFIG } from "../model/names.ts";
import { ROUTES } from "../model/resource.ts";
import { LOG_FORMATS, LOG_LEVELS } from "../runtime/log.ts";
import { AkriSchema, NodeName } from "./akri-schema.ts";
import { HandlersSchema } from "./handler-schema.ts";
import { NvidiaPathsSchema } from "./nvidia-schema.ts";
import { ResourceSchema } from "./resource-schema.ts";
import { AbsolutePath, about, unless } from "./values.ts";

const Directory = v.optional(AbsolutePath);

const Kubeconfig = v.pipe(
  v.string(),
  v.trim(),
  v.regex(new RegExp(`^/|^${KUBELET_KUBECONFIG}$`), `must be an absolute path, or ${KUBELET_KUBECONFIG}`),
  unless((path) => (path === KUBELET_KUBECONFIG ? undefined : v.safeParse(AbsolutePath, path).issues?.[0].message)),
);

const ClusterSchema = v.strictObject({
  allowMounts: about(
    "The host paths, with all below them, that a DeviceOffer may name. Default: none.",
    v.optional(v.array(AbsolutePath)),
  ),
  nvidia: about("This node's paths, for each NVIDIA resource of a DeviceOffer.", v.optional(NvidiaPathsSchema)),
});

const ListenAddress = v.pipe(
  v.string(),
  v.trim(),
  unless((address) => void parseListenAddress(address)),
);

/** The schema of one file. Defaults are applied after merging, so that a later file overrides only the keys it sets. */
export const FileSchema = v.strictObject({
  version: about(
    "The config format.",
    v.optional(v.pipe(v.number(), v.value(1, "this devplugd reads version 1 only"))),
  ),
  resources: v.optional(v.array(ResourceSchema), []),
  registration: about("How resources are made known to kubelet.", v.optional(v.picklist(ROUTES))),
  kubelet: v.optional(
    v.strictObject({
      rootDir: about("Kubelet's --root-dir. Default: found among the usual places.", Directory),
      devicePluginsDir: about("Where kubelet.sock is. It does not follow --root-dir.", Directory),
      runtimeSocket: about("The container runtime's socket. Default: found among the usual places.", Directory),
    }),
  ),
  directories: v.optional(
    v.strictObject({
      state: about("What must outlive a reboot.", Directory),
      runtime: about("Locks and the status socket.", Directory),
      sys: about("Where sysfs is mounted.", Directory),
      dev: about("Where the device files of udev and usb devices are.", Directory),
      udev: about("Udev's runtime directory.", Directory),
      cdi: about("Where the container runtime reads CDI specs, for DRA.", Directory),
      handlers: about("Where external handlers look for agent-registration.sock.", Directory),
    }),
  ),
  kubeconfig: about(
    "How to reach the API server: a path, or kubelet for kubelet's own credentials. Default: the pod's service account.",
    v.optional(Kubeconfig),
  ),
  nodeName: about("This node's name. Default: NODE_NAME, else the host name in lower case.", v.optional(NodeName)),
  cluster: about("Take DeviceOffers from the cluster, and report to it.", v.optional(ClusterSchema)),
  akri: about("Also serve Akri Configurations.", v.optional(AkriSchema)),
  handlers: about("External discovery handlers.", v.optional(HandlersSchema)),
  listen: about("HOST:PORT for /metrics, /healthz and /readyz. Default: off.", v.optional(ListenAddress)),
  log: v.optional(
    v.strictObject({ level: v.optional(v.picklist(LOG_LEVELS)), format: v.optional(v.picklist(LOG_FORMATS)) }),
  ),
});

export type ConfigFile = v.InferOutput<typeof FileSchema>;
