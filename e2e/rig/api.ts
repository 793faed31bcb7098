import { KubeClient } from "../../src/kube/client.ts";
import type { Kind } from "../../src/kube/objects.ts";
import type { Fetch } from "../../src/kube/transport.ts";
import { systemClock } from "../../src/runtime/clock.ts";
import { eventually } from "../../src/testing/eventually.ts";
import type { Cluster } from "./cluster.ts";

const API_SERVER = "https://127.0.0.1:6443";
const PROXY_SOCKET = "/run/admin-proxy.sock";

export const EVENT: Kind = { apiVersion: "v1", kind: "Event", plural: "events" };
export { POD } from "../../src/kube/pod.ts";
export const SECRET: Kind = { apiVersion: "v1", kind: "Secret", plural: "secrets" };

export function tokenOf(cluster: Cluster, account: string): Promise<string> {
  return cluster.run("kubectl", "create", "token", account, "-n", "kube-system", "--duration", "24h");
}

/** The folder with the rig's `ca.crt` and `ca.key`; its path is the same inside and outside. */
export async function pkiOf(cluster: Cluster): Promise<string> {
  return (await cluster.run("printenv", "KUBECONFIG")).replace(/kubeconfig$/, "pki");
}

/** `server` is laid over the cluster's entry. */
export async function writeKubeconfig(cluster: Cluster, path: string, user: object, server = {}): Promise<void> {
  const ca = Buffer.from(await Bun.file(`${await pkiOf(cluster)}/ca.crt`).bytes()).toString("base64");
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    "current-context": "rig",
    clusters: [{ name: "rig", cluster: { server: API_SERVER, "certificate-authority-data": ca, ...server } }],
    users: [{ name: "devplugd", user }],
    contexts: [{ name: "rig", context: { cluster: "rig", user: "devplugd" } }],
  };
  cluster.write(path, JSON.stringify(kubeconfig));
}

/** The rig has a network of its own, so the way in is a socket file. `through` can watch or spoil each request. */
export async function adminClient(cluster: Cluster, through: Fetch = fetch): Promise<KubeClient> {
  if ((await cluster.attempt("systemctl", "is-active", "admin-proxy")).status !== 0) {
    const kubectl = await cluster.run("which", "kubectl");
    const proxy = [kubectl, "proxy", "--unix-socket", PROXY_SOCKET];
    await cluster.run("systemd-run", "--unit", "admin-proxy", "--setenv", "KUBECONFIG", ...proxy);
  }
  const unix = cluster.path(PROXY_SOCKET);
  await eventually(() => fetch("http://localhost/version", { unix }));
  const credentials = { access: async () => ({ server: "http://localhost" }) };
  return new KubeClient(credentials, systemClock, {
    rate: { perSecond: 10_000, burst: 10_000 },
    send: (url, init) => through(url, { ...init, unix, tls: undefined }),
  });
}
