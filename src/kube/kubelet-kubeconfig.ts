import { runningKubeletFlag } from "../kubelet/running.ts";
import { stat } from "../runtime/async-files.ts";

const USUAL_PATHS = {
  kubeadm: "/etc/kubernetes/kubelet.conf",
  k3s: "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
  RKE2: "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
  k0s: "/var/lib/k0s/kubelet.conf",
  MicroK8s: "/var/snap/microk8s/current/credentials/kubelet.config",
  EKS: "/var/lib/kubelet/kubeconfig",
  Bottlerocket: "/etc/kubernetes/kubelet/kubeconfig",
  Talos: "/etc/kubernetes/kubeconfig-kubelet",
};

/** Finds kubelet's kubeconfig, which a node that is still joining lacks. Of several, the newest is no leftover. */
export async function findKubeletKubeconfig(root = ""): Promise<string> {
  const candidates = await Promise.all(
    Object.values(USUAL_PATHS).map(async (usual) => {
      const stats = await stat(root + usual).catch(() => undefined);
      return stats ? { path: root + usual, writtenAt: stats.mtimeMs } : [];
    }),
  );
  const [newest] = candidates.flat().sort((one, other) => other.writtenAt - one.writtenAt);
  const path = newest?.path ?? (await runningKubeletFlag("kubeconfig"));
  if (path?.startsWith("/")) return path;
  throw new Error(
    "kubelet has no kubeconfig yet; if this node has joined its cluster, set kubeconfig to that file's path",
  );
}
