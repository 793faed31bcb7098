import * as v from "valibot";
import { AbsolutePath, about, listOf, unless, wholeNumber } from "./values.ts";

export const MAX_MPS_REPLICAS = 48;
export const MIG_STRATEGIES = ["none", "single", "mixed"] as const;
export const ID_STRATEGIES = ["uuid", "index"] as const;
export const LIST_STRATEGIES = ["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"] as const;
export const FEATURES = ["gds", "mofed", "gdrcopy"] as const;

const Selectors = listOf(v.pipe(v.string(), v.trim(), v.nonEmpty("is empty"), v.maxLength(100, "is too long")));
const Xids = v.optional(v.array(v.pipe(v.string(), v.regex(/^(\d{1,9}|all)$/, 'must be a number or "all"'))), []);
const Words = v.optional(v.array(v.pipe(v.string(), v.regex(/^\w[\w.-]*$/, "is not a plain name"))), []);

const Health = v.strictObject({
  ignoreXids: about("XIDs to ignore besides those that applications cause.", Xids),
  fatalXids: about("XIDs that count even where they would be ignored.", Xids),
  recoverAfterSeconds: about(
    "How long a GPU must stay free of an XID that needs no reset.",
    v.optional(wholeNumber(1, 31_536_000), 300),
  ),
});

const Cdi = v.strictObject({
  annotationPrefix: v.optional(v.pipe(v.string(), v.regex(/^[\w./-]*$/, "cannot start an annotation")), "cdi.k8s.io/"),
  hookPath: about("The program that the spec's hooks run.", v.optional(AbsolutePath, "/usr/bin/nvidia-ctk")),
  directory: about("Where the specs go.", v.optional(AbsolutePath, "/var/run/cdi")),
  containerPathRoot: about("A prefix of the host's paths that containers are not to see.", v.optional(AbsolutePath)),
  featureFlags: Words,
  disableHooks: Words,
  enableHooks: Words,
});

const Imex = v.strictObject({
  channels: v.optional(v.array(wholeNumber(0, 2047)), []),
  required: about("The GPUs are unhealthy while a channel is missing.", v.optional(v.boolean(), false)),
});

export const NvidiaSchema = v.pipe(
  v.strictObject({
    gpus: about("Only these: an index, UUID, PCI address or model name with * in it.", v.optional(Selectors)),
    exclude: about("Never these.", v.optional(Selectors)),
    share: about(
      "Replica counts for some GPUs. The first match wins.",
      v.optional(v.array(v.strictObject({ gpus: Selectors, replicas: wholeNumber(1, 1_000_000) })), []),
    ),
    onePerContainer: about("Refuse a container that asks for more than one.", v.optional(v.boolean(), false)),
    mig: about("How MIG devices are offered.", v.optional(v.picklist(MIG_STRATEGIES), "none")),
    migProfile: about(
      "Offer only the MIG devices of this profile.",
      v.optional(v.pipe(v.string(), v.regex(/^(\d+c\.)?\d+g\.\d+gb[\w.+-]*$/, "must be a profile such as 1g.5gb"))),
    ),
    idStrategy: about("How a GPU is named to the runtime.", v.optional(v.picklist(ID_STRATEGIES), "uuid")),
    listStrategy: about("How the runtime is told.", v.optional(listOf(v.picklist(LIST_STRATEGIES)), ["envvar"])),
    passDeviceSpecs: about("Have kubelet pass the device files too.", v.optional(v.boolean(), false)),
    features: about("GPUDirect features to turn on.", v.optional(v.array(v.picklist(FEATURES)), [])),
    imex: v.optional(Imex, {}),
    mpsRoot: about("Share through MPS: the directory of NVIDIA's control daemon.", v.optional(AbsolutePath)),
    mpsContainerRoot: about("Where containers see mpsRoot.", v.optional(AbsolutePath, "/mps")),
    cdi: v.optional(Cdi, {}),
    health: v.optional(Health, {}),
    discovery: about("How GPUs are found.", v.optional(v.picklist(["auto", "nvml", "nvidia-smi", "proc"]), "auto")),
    keepOpen: about("Keep NVML open between polls. That bars a reset of the GPUs.", v.optional(v.boolean(), true)),
    timeoutSeconds: about("How long the driver may stay silent.", v.optional(wholeNumber(1, 3600), 60)),
    driverRoot: about("Where the driver is installed.", v.optional(AbsolutePath, "/")),
    driverMount: about("Where the agent sees driverRoot, if it runs in a container.", v.optional(AbsolutePath)),
    devRoot: about("The directory that holds the driver's dev/. Default: driverRoot.", v.optional(AbsolutePath)),
    procDir: about("Where procfs is mounted.", v.optional(AbsolutePath, "/proc")),
    kernelLog: about("Where XIDs are read while NVML is not open.", v.optional(AbsolutePath, "/dev/kmsg")),
  }),
  unless(({ mpsRoot, mig, migProfile }) =>
    mpsRoot && (mig === "mixed" || migProfile) ? "has mpsRoot and MIG, but MPS cannot share MIG devices" : undefined,
  ),
);

export type NvidiaSettings = v.InferOutput<typeof NvidiaSchema>;

const Path = v.optional(AbsolutePath);

/** The keys that choose what runs as root, or where the agent reads and writes. No DeviceOffer may set them. */
export const NvidiaPathsSchema = v.strictObject({
  driverRoot: Path,
  driverMount: Path,
  devRoot: Path,
  procDir: Path,
  kernelLog: Path,
  cdi: v.optional(v.strictObject({ hookPath: Path, directory: Path })),
});

export type NvidiaPaths = v.InferOutput<typeof NvidiaPathsSchema>;
