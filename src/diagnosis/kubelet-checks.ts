import { dirname, join } from "node:path";
import { DEFAULT_DEVICE_PLUGINS_DIRECTORY, KUBELET_SOCKET } from "../kubelet/default-socket.ts";
import type { KubeletView } from "../kubelet/pod-resources.ts";
import { lstat } from "../runtime/files.ts";
import { count, some } from "../runtime/text.ts";
import { isServed } from "../runtime/unix-socket.ts";
import type { ResourceReport } from "../status/report.ts";
import { type Finding, problem } from "./finding.ts";

/** Says why kubelet's socket does not answer. `roots` are other root directories to look for a kubelet in. */
export async function checkKubeletSocket(
  socket: string,
  podResourcesSocket: string,
  roots: readonly string[],
): Promise<Finding[]> {
  if (await isServed(socket)) return [];
  for (const directory of [DEFAULT_DEVICE_PLUGINS_DIRECTORY, ...roots.map((root) => join(root, "device-plugins"))]) {
    if (!(await isServed(join(directory, KUBELET_SOCKET)))) continue;
    const cause = `the agent looks for kubelet in ${dirname(socket)}, but kubelet listens in ${directory}`;
    return [problem("wrong-directory", cause, `set kubelet.devicePluginsDir to ${directory}, and restart the agent`)];
  }
  if (!lstat(socket) && (await isServed(podResourcesSocket))) {
    const cause = `kubelet is running, but ${socket} does not exist; kubelet makes it only as it starts`;
    return [problem("kubelet-socket-gone", cause, "if kubelet is not waiting for its container runtime, restart it")];
  }
  const cause = `kubelet is down: ${lstat(socket) ? "nothing answers on" : "there is no"} ${socket}`;
  return [
    problem("kubelet-down", cause, "start kubelet (see systemctl status kubelet); the agent then registers by itself"),
  ];
}

export function podResourcesUnreadable(error: string, kubeletRoot: string | undefined): Finding {
  const fix = `set kubelet.rootDir to ${kubeletRoot ?? "kubelet's --root-dir"}, and restart the agent`;
  return problem("wrong-directory", `kubelet's allocatable devices cannot be read: ${error}`, fix);
}

export function compareWithKubelet({ name, devices, state }: ResourceReport, allocatable: KubeletView): Finding[] {
  const listed = allocatable.get(name) ?? new Set<string>();
  const known = new Set(devices.flatMap(({ replicaIds }) => replicaIds));
  const foreign = [...listed.difference(known)].sort();
  if (foreign.length > 0) {
    const cause = `another plugin has registered this name: kubelet lists ${some(foreign, 3)}, which the agent does not offer`;
    return [problem("name-conflict", cause, "stop the other plugin, or rename one of the two resources", name)];
  }
  const missing = devices
    .flatMap(({ healthy, replicaIds }) => (healthy ? replicaIds : []))
    .filter((id) => !listed.has(id));
  if (missing.length === 0 || state !== "registered") return [];
  const cause = `kubelet does not list ${count(missing.length, "device")} that the agent offers: ${some(missing, 3)}`;
  return [
    problem("kubelet-differs", cause, "the agent registers again within 30 s; if this stays, read kubelet's log", name),
  ];
}
