import { expect, test } from "bun:test";
import { utimesSync } from "node:fs";
import { join } from "node:path";
import { scratchDirectory, write } from "../testing/fixtures.ts";
import { KubeletDirectories } from "./directories.ts";

test("device-plugins stays put when kubelet's root moves", () => {
  const directories = new KubeletDirectories({ rootDir: "/data/kubelet" });
  expect(directories.socket).toBe("/var/lib/kubelet/device-plugins/kubelet.sock");
  expect(directories.pluginsRegistry).toBe("/data/kubelet/plugins_registry");
  expect(directories.podResourcesSocket).toBe("/data/kubelet/pod-resources/kubelet.sock");
});

test("of the usual roots, the one where kubelet started last is used, even if that is after the agent", () => {
  const [kubeadm, k0s] = [scratchDirectory(), scratchDirectory()];
  const directories = new KubeletDirectories({}, [kubeadm, k0s]);
  utimesSync(write(join(kubeadm, "pod-resources/kubelet.sock")), 1000, 1000);
  expect(directories.pluginsRegistry).toBe(join(kubeadm, "plugins_registry"));
  write(join(k0s, "pod-resources/kubelet.sock"));
  expect(directories.pluginsRegistry).toBe(join(k0s, "plugins_registry"));
});
