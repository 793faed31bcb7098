import { dirname } from "node:path";
import type { Config } from "../config/config.ts";
import { loadConfig, loadSettings } from "../config/load.ts";
import { readCheckpoint, resourcesInCheckpoint } from "../kubelet/checkpoint.ts";
import { KNOWN_ROOTS, KubeletDirectories } from "../kubelet/directories.ts";
import { PodResources } from "../kubelet/pod-resources.ts";
import { messageOf } from "../runtime/errors.ts";
import { askAgents } from "../status/control.ts";
import type { AgentReport, ProblemReport, ResourceReport } from "../status/report.ts";
import { type Finding, note, problem } from "./finding.ts";
import { checkKubeletSocket, compareWithKubelet, unreadableBooks } from "./kubelet-checks.ts";
import { checkOtherDomain, onNodeObject } from "./old-domain.ts";
import { checkContainers, checkNodeModes } from "./pod-checks.ts";
import { type Preview, preview } from "./preview.ts";
import { containerProcesses, runningKubeletFlag } from "./processes.ts";

/** What to do about each topic of the agent's own problems. Those that doctor finds out for itself are left out. */
const FIXES: Record<string, string | undefined> = {
  kubelet: undefined,
  audit: undefined,
  config: "correct the file; the agent reads it again by itself",
  restart: "systemctl restart devplugd",
  scan: "correct or remove what is named, or narrow the resource's selection",
  size: "lower replicas, or split the resource",
  overlap: "narrow one of the resources, unless the hardware is meant to be shared",
  registration: "the agent keeps trying; remove the cause, or read kubelet's log for its side",
  allocate: "look for another plugin on this name, or a pod that asks for more than it may",
  inotify: "raise the limit with sysctl",
  slices: "see that the cluster has DRA, that the kubeconfig is right, and that devplugd manifests dra is applied",
  dra: "correct that, or leave api out of the resource to use the device plugin API",
  claims: "put that right; the agent then writes the CDI files again by itself",
  switch: "delete those pods, or change api back",
  translation: "correct or remove that setting, unless it is meant",
  configuration: "correct the Configuration, or the akri section of this node's config",
  watch: "see that the API server is up, that the kubeconfig is right, and that devplugd manifests akri is applied",
  handlers: "stop the other agent, be it Akri's or a devplugd, or give this one its own directories.handlers",
  "handlers-file": "put that right; a handler that is missing registers again when it is restarted",
  http: "free the port, or change `listen`",
};
const HANDLER_FIXES = { ...FIXES, scan: "see that the handler runs, as root, and read its own log" };

/** Compares the config, the running agents and kubelet, and names what stands between a pod and its device. */
export async function diagnose(configPath: string | undefined): Promise<Finding[]> {
  const settings = loadSettings(configPath);
  const agents = await askAgents(settings.directories.runtime, "status");
  const findings: Finding[] = [];
  let config: Config | undefined;
  try {
    config = loadConfig(configPath);
  } catch (error) {
    findings.push(
      ...messageOf(error)
        .split("\n")
        .map((cause) => problem("config", cause, "correct the file")),
    );
  }

  if (agents.length === 0) {
    const { socket, podResourcesSocket } = new KubeletDirectories(settings.kubelet);
    findings.push(
      problem(
        "agent-down",
        "no agent is running",
        "systemctl start devplugd; journalctl -u devplugd says why it stopped",
      ),
    );
    return [...findings, ...(await checkKubeletSocket(socket, podResourcesSocket, KNOWN_ROOTS))];
  }
  if (agents.every(({ resources, akri }) => resources.length === 0 && !akri)) {
    findings.push(
      problem("no-resources", "the config offers nothing", "add a resource; devplugd discover suggests some"),
    );
  }
  const previews = config ? await preview(config) : [];
  for (const agent of agents) {
    // A broken config has been named above.
    findings.push(...(await examine(agent, previews)).filter(({ code }) => config || code !== "config"));
  }
  return findings;
}

async function examine(
  { kubelet, problems, resources }: AgentReport,
  previews: readonly Preview[],
): Promise<Finding[]> {
  const rootDir = dirname(dirname(kubelet.podResourcesSocket));
  const directories = new KubeletDirectories({ rootDir, devicePluginsDir: dirname(kubelet.socket) });
  const runningRoot = runningKubeletFlag("root-dir");
  const roots = [rootDir, ...(runningRoot ? [runningRoot] : []), ...KNOWN_ROOTS];
  const socketFindings = await checkKubeletSocket(kubelet.socket, kubelet.podResourcesSocket, roots);
  const findings = [...socketFindings, ...relay(problems)];
  const view = await new PodResources(directories).allocatable().catch((error: unknown) => {
    if (socketFindings.length === 0) findings.push(unreadableBooks(messageOf(error), runningRoot));
  });
  const [checkpoint, processes] = [readCheckpoint(directories.checkpoint), containerProcesses()];
  const known = new Set([
    ...(view?.keys() ?? []),
    ...resourcesInCheckpoint(directories.checkpoint),
    ...(await onNodeObject(resources)),
  ]);
  for (const { name } of resources) known.delete(name);

  for (const resource of resources) {
    findings.push(
      ...relay(
        resource.problems.filter(({ topic }) => kubelet.connected || topic !== "registration"),
        resource.name,
        resource.source === "handler" ? HANDLER_FIXES : FIXES,
      ),
      ...checkDevices(
        resource,
        previews.find(({ name }) => name === resource.name),
      ),
      ...(kubelet.connected ? checkRegistered(resource) : []),
      ...(view && resource.api !== "dra" ? compareWithKubelet(resource, view) : []),
      ...checkOtherDomain(resource, known),
      ...checkContainers(resource, checkpoint, processes),
      ...checkNodeModes(resource),
    );
  }
  return findings;
}

function relay(problems: readonly ProblemReport[], resource?: string, fixes = FIXES): Finding[] {
  return problems.flatMap(({ topic, message }) => {
    const [kind = ""] = topic.split(" ");
    const fix = Object.hasOwn(fixes, kind) ? fixes[kind] : "see journalctl -u devplugd";
    if (!fix) return [];
    // The vendor's plugin served the same devices with these settings.
    return (topic === "translation" ? note : problem)(topic, message, fix, resource);
  });
}

function checkRegistered({ name, state, problems }: ResourceReport): Finding[] {
  if ((state !== "unregistered" && state !== "scanning") || problems.length > 0) return [];
  return [problem("registration", `it is still ${state}`, "wait a few seconds; then see journalctl -u devplugd", name)];
}

function checkDevices(
  { name, state, source, devices, problems }: ResourceReport,
  previewed: Preview | undefined,
): Finding[] {
  // An Akri resource is empty only while all its slots are in use.
  if (devices.length === 0 && state !== "scanning" && source !== "akri") {
    const notes = previewed?.notes.filter((text) => !problems.some(({ message }) => message === text)) ?? [];
    const fix = "plug the device in, or correct the selection; devplugd discover --all lists what is here";
    return [problem("no-devices", ["it has no devices", ...notes].join("; "), fix, name)];
  }
  return devices.flatMap(({ id, reason, busy }) =>
    reason === undefined || busy
      ? []
      : problem(
          "unhealthy",
          `${id} is unhealthy: ${reason}`,
          "put that right; the device then returns by itself",
          name,
        ),
  );
}
