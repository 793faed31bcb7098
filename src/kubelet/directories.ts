import { join } from "node:path";
import { stat } from "../runtime/files.ts";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY, KUBELET_SOCKET } from "./default-socket.ts";

/** kubeadm, k3s, RKE2 and Talos; k0s; MicroK8s; early k3s. */
export const KNOWN_ROOTS = [
  "/var/lib/kubelet",
  "/var/lib/k0s/kubelet",
  "/var/snap/microk8s/common/var/lib/kubelet",
  "/var/lib/rancher/k3s/agent/kubelet",
] as const;

export interface KubeletSettings {
  readonly rootDir?: string;
  readonly devicePluginsDir?: string;
  readonly runtimeSocket?: string;
}

/** Where kubelet keeps its sockets. The root is looked for at each use, since kubelet may be installed after the agent. */
export class KubeletDirectories {
  readonly devicePlugins: string;
  readonly socket: string;
  private readonly roots: readonly [string, ...string[]];

  constructor(settings: KubeletSettings, knownRoots: readonly [string, ...string[]] = KNOWN_ROOTS) {
    this.devicePlugins = settings.devicePluginsDir ?? DEFAULT_DEVICE_PLUGINS_DIRECTORY;
    this.socket = join(this.devicePlugins, KUBELET_SOCKET);
    this.roots = settings.rootDir ? [settings.rootDir] : knownRoots;
  }

  get checkpoint(): string {
    return join(this.devicePlugins, "kubelet_internal_checkpoint");
  }

  get pluginsRegistry(): string {
    return join(this.root(), "plugins_registry");
  }

  /** It has a directory named by UID for each pod that kubelet has not cleaned up. */
  get pods(): string {
    return join(this.root(), "pods");
  }

  get podResourcesSocket(): string {
    return podResourcesSocketIn(this.root());
  }

  /** Kubelet makes its pod-resources socket at each start, so the newest marks the root in use. */
  private root(): string {
    let newest = { root: this.roots[0], madeAt: 0 };
    for (const root of this.roots) {
      const madeAt = socketTime(podResourcesSocketIn(root));
      if (madeAt > newest.madeAt) newest = { root, madeAt };
    }
    return newest.root;
  }
}

function podResourcesSocketIn(root: string): string {
  return join(root, "pod-resources", KUBELET_SOCKET);
}

function socketTime(path: string): number {
  try {
    return stat(path)?.mtimeMs ?? 0;
  } catch {
    return 0; // A root that cannot be read is not the one in use.
  }
}
