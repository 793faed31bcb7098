import { expect, test } from "bun:test";
import { utimesSync } from "node:fs";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { parseKubeconfig } from "./kubeconfig.ts";
import { kubectlKubeconfig } from "./kubectl-kubeconfig.ts";
import { findKubeletKubeconfig } from "./kubelet-kubeconfig.ts";

test.each([
  "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
  "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
  "/var/lib/k0s/kubelet.conf",
  "/var/snap/microk8s/current/credentials/kubelet.config",
  "/var/lib/kubelet/kubeconfig",
  "/etc/kubernetes/kubelet/kubeconfig",
  "/etc/kubernetes/kubeconfig-kubelet",
])("kubelet's kubeconfig is found at %s, beside an older one of kubeadm's", async (path) => {
  const root = scratchDirectory();
  const leftover = write(`${root}/etc/kubernetes/kubelet.conf`);
  expect(await findKubeletKubeconfig(root)).toBe(leftover);
  utimesSync(leftover, 1, 1);
  write(root + path);
  expect(await findKubeletKubeconfig(root)).toBe(root + path);
});

test("the files of KUBECONFIG are merged: the first wins, a missing one is skipped, and each has its own directory", async () => {
  const root = scratchDirectory();
  const first = write(`${root}/a/config`, "current-context: x\nusers: [{ name: u, user: { tokenFile: token } }]");
  const second = write(
    `${root}/b/config`,
    `current-context: y
contexts: [{ name: x, context: { cluster: c, user: u } }]
clusters: [{ name: c, cluster: { server: "https://c", certificate-authority: ca.crt } }]
users: [{ name: u, user: { token: other } }]`,
  );
  expect(parseKubeconfig((await kubectlKubeconfig(`${first}:${root}/none:${second}`)).source)).toMatchObject({
    cluster: { "certificate-authority": `${root}/b/ca.crt` },
    user: { tokenFile: `${root}/a/token` },
  });
  await expect(kubectlKubeconfig(`${root}/none`)).rejects.toThrow("set KUBECONFIG");
});
