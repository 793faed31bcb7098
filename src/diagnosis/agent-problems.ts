import type { TopicName } from "../runtime/problems.ts";
import type { ProblemReport, ResourceReport } from "../status/report.ts";
import { type Finding, note, problem } from "./finding.ts";

const SEE_JOURNAL = "run journalctl -u devplugd to see what led up to it";

/** The fix for each problem topic. Undefined skips a topic that doctor has its own check for. */
const FIXES: Record<TopicName, string | undefined> = {
  kubelet: undefined,
  audit: undefined,
  config: "correct the file; the agent reads it again by itself",
  "last-good-config": "make the state directory writable, or free some space there; the agent keeps trying",
  restart: "run sudo systemctl restart devplugd",
  scan: "correct or remove what is named, or narrow the resource's selection",
  size: "lower replicas, or split the resource",
  overlap: "narrow one of the resources, unless the hardware is meant to be shared",
  registration: "the agent keeps trying; remove the cause, or run journalctl -u kubelet to see kubelet's side",
  allocate: "look for another plugin on this name, or a pod that asks for more than it may",
  inotify: "raise the limit that it names, as with sudo sysctl fs.inotify.max_user_instances=1024",
  slices:
    "check that the cluster has DRA and the kubeconfig is right, then run devplugd manifests dra | kubectl apply -f -",
  dra: "correct that, or leave api out of the resource to use the device plugin API",
  claims: "remove that cause; the agent then writes the CDI files again by itself",
  cdi: "remove that cause; the agent then writes the CDI files again by itself",
  switch: "delete those pods with kubectl delete pod, or change api back",
  translation: "correct or remove that setting, unless it is meant",
  configuration: "correct the Configuration, or the akri section of this node's config",
  watch:
    "check that the API server is up, that kubeconfig and nodeName are right, and that the output of devplugd manifests akri or cluster is applied",
  handlers: "stop the other agent, be it Akri's or a devplugd, or give this one its own directories.handlers",
  "handlers-file": "remove that cause; a handler that is missing registers again when it is restarted",
  cluster: "check that the API server is up, and that kubeconfig and nodeName are right",
  offer:
    "correct the DeviceOffer with kubectl edit deviceoffer NAME, or this node's own config or labels; the agent follows them",
  "offers-file": "make the state directory writable, or free some space there; the agent keeps trying",
  labels: "see the labels with kubectl get node NODE --show-labels; kubectl label node NODE KEY- removes a stale one",
  eviction: "plug the device in again, or delete the pod; the agent keeps trying",
  holders: "check that the file named can be read and written; kubelet rewrites its checkpoint when it is restarted",
  grants: SEE_JOURNAL,
  descriptors: SEE_JOURNAL,
  http: "free the port, or change `listen`",
  akri: SEE_JOURNAL,
  finalizer: SEE_JOURNAL,
  instance: SEE_JOURNAL,
  lease: SEE_JOURNAL,
  presence: SEE_JOURNAL,
  reconcile: SEE_JOURNAL,
  remembered: SEE_JOURNAL,
  slots: SEE_JOURNAL,
  systemd: SEE_JOURNAL,
};

/** Replaces the fix for a failed scan, by the resource's source. */
const SCAN_FIXES: Record<string, string> = {
  handler: "check that the handler runs, as root, and read its own log",
  onvif: "check that this node reaches the camera, that its firewall lets the answers in, and that the login is right",
  opcua: "check that the server runs, and that this node reaches its URL",
};

/** These causes can come up under any topic, and have the same fix under all. */
const CAUSE_FIXES: readonly (readonly [cause: RegExp, fix: string])[] = [
  [/no space left on device|disk quota exceeded/, "free some space on that file system"],
  [/read-only file system/, "see dmesg for why that file system is read-only; repair it, and mount it read-write"],
  [/does not answer/, "see dmesg for the mount or driver that hangs; restore it, or unmount it with umount --lazy"],
  [/released for maintenance/, "when the work on the GPUs is done, run: sudo devplugd gpus resume"],
  [/is no longer found$/, "plug the device in again; it then becomes healthy by itself"],
  [/the cpuid module/, "run modprobe cpuid, and name that module in a file in /etc/modules-load.d"],
  [/too many open files/, "raise LimitNOFILE= in a drop-in for the unit, and restart it"],
];

/** Turns the problems that the agent reports into findings, each with its fix. */
export function agentFindings(problems: readonly ProblemReport[], resource?: ResourceReport): Finding[] {
  const fixes = { ...FIXES, scan: SCAN_FIXES[resource?.source ?? ""] ?? FIXES.scan };
  return problems.flatMap(({ topic, message }) => {
    const [kind = ""] = topic.split(" ");
    // The running agent may be a newer version, with topics that this one lacks.
    const topicFix = Object.hasOwn(fixes, kind) ? fixes[kind as TopicName] : SEE_JOURNAL;
    if (!topicFix) return [];
    // Inotify reports its own limits with the same two errors.
    const fix = kind === "inotify" ? topicFix : (fixForCause(message) ?? topicFix);
    // These two cost no device, so they are only notes.
    return (["translation", "labels"].includes(topic) ? note : problem)(topic, message, fix, resource?.name);
  });
}

export function fixForCause(message: string): string | undefined {
  return CAUSE_FIXES.find(([cause]) => cause.test(message))?.[1];
}
