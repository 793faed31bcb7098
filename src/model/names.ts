const DOMAIN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const NAME = /^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$/;
const MAX_DOMAIN_LENGTH = 244;
const MAX_NAME_LENGTH = 63;

/** Kubelet allows 63 characters, and a replica's suffix takes up to 8. */
const MAX_DEVICE_ID_LENGTH = 55;
const REPLICA_SEPARATOR = "::";

/** The value of `kubeconfig` that stands for kubelet's own. */
export const KUBELET_KUBECONFIG = "kubelet";

/** Why kubelet would refuse this extended resource name, if it would. */
export function resourceNameError(resource: string): string | undefined {
  const [domain = "", name, ...rest] = resource.split("/");
  if (name === undefined || rest.length > 0) return "must be DOMAIN/NAME, such as example.com/fuse";
  if (domain.length > MAX_DOMAIN_LENGTH || !DOMAIN.test(domain)) {
    return `must start with a lower-case DNS name of at most ${MAX_DOMAIN_LENGTH} characters`;
  }
  if (domain.endsWith("kubernetes.io") || domain.startsWith("requests.")) {
    return "uses a domain that Kubernetes reserves (kubernetes.io, requests.*)";
  }
  if (name.length > MAX_NAME_LENGTH || !NAME.test(name)) {
    return `must end with 1 to ${MAX_NAME_LENGTH} letters, digits, "-", "_" or ".", with a letter or digit at each end`;
  }
  return undefined;
}

export function defaultSocketName(resource: string): string {
  return `${resource.replace("/", "-")}.sock`;
}

export function shortHash(text: string): string {
  return Bun.CryptoHasher.hash("sha256", text, "hex").slice(0, 12);
}

/** ASCII `text` if it fits, else its start and a hash of the whole. */
export function shorten(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  const hash = shortHash(text);
  return maxLength > hash.length + 1 ? `${text.slice(0, maxLength - hash.length - 1)}-${hash}` : hash;
}

/** Makes a valid device ID of any text. If characters have to be replaced, a hash is added to keep IDs distinct. */
export function toDeviceId(text: string): string {
  const plain = text.replace(/[^\w./:+-]|::|:$/g, "_");
  return shorten(plain === text ? text : `${plain}-${shortHash(text)}`, MAX_DEVICE_ID_LENGTH);
}

/** Makes a DNS label of any text. A valid label is returned unchanged; otherwise a hash keeps labels distinct. */
export function toDnsLabel(text: string): string {
  if (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text)) return text;
  const words = text.toLowerCase().match(/[a-z0-9]+/g) ?? [];
  return `${words.join("-").slice(0, 50)}-${shortHash(text)}`.replace(/^-/, "");
}

/** The DRA driver, and the DeviceClass, of a resource: `zigbee.example.com` for `example.com/zigbee`. */
export function driverNameOf(resource: string): string {
  const name = resource.split("/").reverse().join(".");
  return name.length <= MAX_NAME_LENGTH && DOMAIN.test(name) ? name : toDnsLabel(name);
}

export const REPLICA_ID_SCHEMES = ["plain", "numbered", "sha1", "index"] as const;
export type ReplicaIdScheme = (typeof REPLICA_ID_SCHEMES)[number];

/**
 * With `plain` the first replica has no suffix, so a pod keeps its ID when `replicas` is raised from 1.
 * `numbered` is the scheme of NVIDIA's plugin, `sha1` that of generic-device-plugin, and `index` smarter-device-manager's.
 */
export function replicaId(deviceId: string, replica: number, scheme: ReplicaIdScheme = "plain"): string {
  if (scheme === "index") return String(replica);
  if (scheme === "sha1") return Bun.CryptoHasher.hash("sha1", `${replica}${deviceId}`, "hex");
  return replica === 0 && scheme === "plain" ? deviceId : `${deviceId}${REPLICA_SEPARATOR}${replica}`;
}

export function deviceIdOf(replicaId: string): string {
  return replicaId.replace(/::\d+$/, "");
}

/** What the names of NVIDIA's resources and labels begin with. */
export const NVIDIA_DOMAIN = "nvidia.com/";
/** The node label that names one of several configs of NVIDIA's plugin. */
export const GPU_CONFIG_LABEL = "nvidia.com/device-plugin.config";
