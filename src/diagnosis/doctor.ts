import { dirname } from "node:path";
import { containerProcesses } from "../allocations/containers.ts";
import { withStoredOffers } from "../cluster/offer-store.ts";
import { type Config, parseConfig } from "../config/config.ts";
import { lintConfig } from "../config/lint.ts";
import { loadSettings, readConfigTexts } from "../config/load.ts";
import { readCheckpoint } from "../kubelet/checkpoint.ts";
import { KNOWN_ROOTS, KubeletDirectories } from "../kubelet/directories.ts";
import { PodResources } from "../kubelet/pod-resources.ts";
import { runningKubeletFlag } from "../kubelet/running.ts";
import { messageOf } from "../runtime/errors.ts";
import { askAgents } from "../status/control.ts";
import { type AgentReport, lacksDevices, type ResourceReport } from "../status/report.ts";
import { agentFindings, fixForCause } from "./agent-problems.ts";
import { checkConfigurations } from "./akri-checks.ts";
import { type Finding, note, problem } from "./finding.ts";
import { checkKubeletSocket, compareWithKubelet, podResourcesUnreadable } from "./kubelet-checks.ts";
import { checkOldDomain, resourcesInNodeCapacity } from "./old-domain.ts";
import { checkContainers, checkNodeModes, troubleFinding } from "./pod-checks.ts";
import { type Preview, preview } from "./preview.ts";

/** Compares the config, the running agents and kubelet, and reports whatever keeps a pod from getting its device. */
export async function diagnose(configPath: string | undefined): Promise<Finding[]> {
  const settings = await loadSettings(configPath);
  const agents = await askAgents(settings.directories.runtime, "status");
  const findings: Finding[] = [];
  let config: Config | undefined;
  try {
    const texts = await readConfigTexts(configPath);
    config = await withStoredOffers(parseConfig(texts));
    findings.push(...lintConfig(configPath, texts).map(({ cause, fix }) => note("doubtful-config", cause, fix)));
  } catch (error) {
    for (const cause of messageOf(error).split("\n"))
      findings.push(problem("config", cause, "correct the file, and check it with devplugd check"));
  }

  if (agents.length === 0) {
    const { socket, podResourcesSocket } = new KubeletDirectories(settings.kubelet);
    const fix = "run sudo systemctl start devplugd; to see why it stopped, run journalctl -u devplugd";
    findings.push(problem("agent-down", "no agent is running", fix));
    return [...findings, ...(await checkKubeletSocket(socket, podResourcesSocket, KNOWN_ROOTS))];
  }
  if (config && !config.cluster && agents.every(({ resources, akri }) => resources.length === 0 && !akri)) {
    const fix = "add a resource; devplugd discover suggests some";
    findings.push(problem("no-resources", "the config offers nothing", fix));
  }
  const previews = config ? await preview(config) : [];
  const isListed = ({ code, cause }: Finding): boolean =>
    code === "config" && findings.some((listed) => listed.code === code && cause.endsWith(listed.cause));
  for (const agent of agents) {
    // Drops the agent's own report of a config error that is already listed above.
    findings.push(...(await checkAgent(agent, previews, config)).filter((finding) => !isListed(finding)));
  }
  return findings;
}

async function checkAgent(
  { kubelet, problems, resources, containers = [], akri = [] }: AgentReport,
  previews: readonly Preview[],
  config: Config | undefined,
): Promise<Finding[]> {
  const rootDir = dirname(dirname(kubelet.podResourcesSocket));
  const directories = new KubeletDirectories({ rootDir, devicePluginsDir: dirname(kubelet.socket) });
  const runningRoot = await runningKubeletFlag("root-dir");
  const roots = [rootDir, ...(runningRoot ? [runningRoot] : []), ...KNOWN_ROOTS];
  const socketFindings = await checkKubeletSocket(kubelet.socket, kubelet.podResourcesSocket, roots);
  const findings = [...socketFindings, ...agentFindings(problems)];
  findings.push(...containers.map((trouble) => troubleFinding(trouble, resources)));
  if (config) findings.push(...(await checkConfigurations(akri, config.directories)));
  const allocatable = await new PodResources(directories).allocatable().catch((error: unknown) => {
    if (socketFindings.length === 0) findings.push(podResourcesUnreadable(messageOf(error), runningRoot));
  });
  const [checkpoint, processes] = [await readCheckpoint(directories.checkpoint), containerProcesses()];
  const known = new Set([
    ...(allocatable?.keys() ?? []),
    ...checkpoint.resources,
    ...(await resourcesInNodeCapacity(resources)),
  ]);
  for (const { name } of resources) known.delete(name);

  for (const resource of resources) {
    const spec = config?.resources.find(({ name }) => name === resource.name);
    const isAbsent = resource.devices.every(
      ({ reason, holders }) => reason?.endsWith("no longer found") && holders.length === 0,
    );
    // A node without the hardware may lack its driver too, and then the scan fails.
    if (spec?.optional && isAbsent && (resource.problems.length === 0 || spec.nvidia)) continue;
    const reported = resource.problems.filter(({ topic }) => kubelet.connected || topic !== "registration");
    const previewed = previews.find(({ name }) => name === resource.name);
    findings.push(
      ...agentFindings(reported, resource),
      ...checkDevices(resource, previewed),
      ...(previewed?.advice ?? []).map((text) =>
        note("selection", text, "narrow the selection, unless it is meant", resource.name),
      ),
      ...(kubelet.connected ? checkRegistered(resource) : []),
      ...(allocatable && resource.api !== "dra" ? compareWithKubelet(resource, allocatable) : []),
      ...checkOldDomain(resource, known),
      ...(await checkContainers(resource, checkpoint.entries, processes)),
      ...(spec?.owner ? [] : await checkNodeModes(resource)),
    );
  }
  return findings;
}

function checkRegistered({ name, state, problems }: ResourceReport): Finding[] {
  if ((state !== "unregistered" && state !== "scanning") || problems.length > 0) return [];
  return [problem("registration", `it is still ${state}`, "wait a few seconds; then see journalctl -u devplugd", name)];
}

function checkDevices(resource: ResourceReport, previewed: Preview | undefined): Finding[] {
  const { name, devices, problems } = resource;
  if (lacksDevices(resource)) {
    const notes = previewed?.notes.filter((text) => !problems.some(({ message }) => message === text)) ?? [];
    const fix = "plug the device in, or correct the selection; devplugd discover --all lists what is here";
    return [problem("no-devices", ["it has no devices", ...notes].join("; "), fix, name)];
  }
  const fixFor = (reason = ""): string =>
    fixForCause(reason) ?? "remove that cause; the device then becomes healthy by itself";
  return devices
    .filter(({ reason, busy }) => reason !== undefined && !busy)
    .map(({ id, reason }) => problem("unhealthy", `${id} is unhealthy: ${reason}`, fixFor(reason), name));
}
