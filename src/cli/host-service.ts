import { ptr } from "bun:ffi";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseConfig } from "../config/config.ts";
import { DEFAULT_CONFIG_PATH, dropInDirectoryOf } from "../config/load.ts";
import { put, remove, snapshot } from "../install/changes.ts";
import { hasSystemd } from "../install/systemctl.ts";
import { KubeClient } from "../kube/client.ts";
import { credentialsFrom } from "../kube/credentials.ts";
import type { Kind } from "../kube/objects.ts";
import { POD } from "../kube/pod.ts";
import { KUBELET_KUBECONFIG } from "../model/names.ts";
import { systemClock } from "../runtime/clock.ts";
import { cannot, InputError, messageOf } from "../runtime/errors.ts";
import { syscall } from "../runtime/syscalls.ts";
import { install, uninstall } from "./install.ts";
import { type ExitStatus, print } from "./output.ts";

// The two containers of the Helm chart's pod in host mode. They are privileged, and share the host's processes.

const DROP_IN = join(dropInDirectoryOf(undefined), "helm.yaml");
const CONFIG_MAP: Kind = { apiVersion: "v1", kind: "ConfigMap", plural: "configmaps" };
/** Helm deletes the ConfigMap a moment after the DaemonSet. */
const DELETION_LIMIT_MS = 4000;
const POLL_MS = 250;

export async function hostService(step: "install" | "attend"): Promise<ExitStatus> {
  const text = readFileSync(DEFAULT_CONFIG_PATH, "utf8");
  const { kubeconfig = KUBELET_KUBECONFIG } = parseConfig([{ file: "the chart's config", text }]);
  enterHost();
  return step === "install" ? installWith(text) : attend(kubeconfig);
}

function enterHost(): void {
  const root = Buffer.from("/proc/1/root\0");
  try {
    syscall("chroot", ptr(root));
  } catch (error) {
    throw cannot("enter the host's file system", error);
  }
  process.chdir("/");
  process.env.SYSTEMD_IGNORE_CHROOT = "1";
  if (!hasSystemd()) throw new InputError("This host has no systemd. Install the chart with mode: pod.");
}

async function installWith(config: string): Promise<ExitStatus> {
  const rollBack = snapshot([DROP_IN]);
  // Kubelet's name for the node may differ from the host name.
  const text = `# Each upgrade of the Helm release replaces this file.\nnodeName: ${JSON.stringify(variable("NODE_NAME"))}\n---\n${config}`;
  print(...put(DROP_IN, text, 0o600));
  try {
    return await install({});
  } catch (error) {
    print(...rollBack());
    throw error;
  }
}

/** Waits for the pod's end, and removes the service only if the release has gone. In doubt, the service stays. */
async function attend(kubeconfig: string): Promise<ExitStatus> {
  const keepAlive = setInterval(() => {}, 86_400_000);
  await new Promise((resolve) => process.on("SIGTERM", resolve));
  clearInterval(keepAlive);
  const isGone = await isReleaseGone(
    new KubeClient(
      credentialsFrom(() => kubeconfig),
      systemClock,
    ),
  ).catch((error: unknown) => print(messageOf(error)));
  if (!isGone) return void print("The service stays on this host.");
  const status = await uninstall({});
  print(...remove(DROP_IN));
  return status;
}

/** Asks as kubelet, which may read a ConfigMap for as long as it has a pod that mounts it. A reboot deletes neither. */
async function isReleaseGone(client: KubeClient): Promise<boolean> {
  const namespace = variable("POD_NAMESPACE");
  const call = { timeoutMs: DELETION_LIMIT_MS };
  const pod = await client.get(POD, { namespace, name: variable("POD_NAME") }, call);
  if (pod && !pod.metadata.deletionTimestamp) return false;
  for (const deadline = performance.now() + DELETION_LIMIT_MS; performance.now() < deadline; await Bun.sleep(POLL_MS)) {
    if (!(await client.get(CONFIG_MAP, { namespace, name: variable("CONFIG_MAP") }, call))) return true;
  }
  return false;
}

function variable(name: string): string {
  const value = process.env[name];
  if (!value) throw new InputError(`${name} is not set; only the Helm chart runs this command.`);
  return value;
}
