import { akriManifests } from "../../src/akri/manifests.ts";
import type { KubeClient } from "../../src/kube/client.ts";
import type { Kind, KubeObject } from "../../src/kube/objects.ts";
import { adminClient, tokenOf, writeKubeconfig } from "../rig/api.ts";
import type { Cluster } from "../rig/cluster.ts";

export const AGENT_KUBECONFIG = "/etc/devplugd/kubeconfig";
const CONTROLLER_KUBECONFIG = "/etc/devplugd/akri-controller.kubeconfig";

export interface AkriSetup {
  /** The test's own client, with every right. It is far quicker than a kubectl for each step. */
  readonly admin: KubeClient;
  readonly list: <T extends KubeObject>(kind: Kind<T>, labelSelector?: string) => Promise<T[]>;
}

/** Applies the manifests, and writes a kubeconfig for each of their accounts, so that tests run under those roles. */
export async function setUpAkri(cluster: Cluster, secretNamespaces: string[] = []): Promise<AkriSetup> {
  const items = akriManifests("kube-system", secretNamespaces);
  cluster.write("/run/akri-manifests.json", JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await cluster.run("kubectl", "apply", "-f", "/run/akri-manifests.json");
  const [agent, controller, admin] = await Promise.all([
    tokenOf(cluster, "devplugd-akri-agent"),
    tokenOf(cluster, "devplugd-akri-controller"),
    adminClient(cluster),
    cluster.untilCrdsServed(),
  ]);
  await writeKubeconfig(cluster, AGENT_KUBECONFIG, { token: agent });
  await writeKubeconfig(cluster, CONTROLLER_KUBECONFIG, { token: controller });
  const list = async <T extends KubeObject>(kind: Kind<T>, labelSelector?: string): Promise<T[]> =>
    (await Array.fromAsync(admin.list(kind, { labelSelector }))).flatMap((page) => page.items);
  return { admin, list };
}
