import type { ProblemReport, ResourceReport } from "../status/report.ts";
import { type Finding, note, problem } from "./finding.ts";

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
const HANDLER_FIXES: typeof FIXES = { ...FIXES, scan: "see that the handler runs, as root, and read its own log" };

/** The problems that the agent knows of itself, each with its fix. */
export function relay(problems: readonly ProblemReport[], resource?: ResourceReport): Finding[] {
  const fixes = resource?.source === "handler" ? HANDLER_FIXES : FIXES;
  return problems.flatMap(({ topic, message }) => {
    const [kind = ""] = topic.split(" ");
    const fix = Object.hasOwn(fixes, kind) ? fixes[kind] : "see journalctl -u devplugd";
    if (!fix) return [];
    // The vendor's plugin served the same devices with these settings.
    return (topic === "translation" ? note : problem)(topic, message, fix, resource?.name);
  });
}
