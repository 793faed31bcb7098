import { hostname } from "node:os";
import { NODE } from "../kube/node.ts";
import { runningKubeletFlag } from "../kubelet/running.ts";
import { systemClock } from "../runtime/clock.ts";
import type { ResourceReport } from "../status/report.ts";
import { type Finding, note } from "./finding.ts";

const API_LIMIT_MS = 2000;

/** Warns if the node also lists generic-device-plugin's former default name: pods that request it stay Pending. */
export function checkOldDomain({ name }: ResourceReport, othersOnNode: ReadonlySet<string>): Finding[] {
  const oldName = name.replace(/^devic\.es\//, "squat.ai/");
  if (!othersOnNode.has(oldName)) return [];
  const cause = `the node also lists ${oldName}, which this agent does not serve; pods that ask for it will not start`;
  return [note("old-domain", cause, `change those pods to ${name}, or keep the old name with --domain squat.ai`, name)];
}

/** Reads the Node's capacity with kubelet's kubeconfig, if any. It still lists resources that kubelet has dropped. */
export async function resourcesInNodeCapacity(resources: readonly ResourceReport[]): Promise<string[]> {
  const kubeconfig =
    resources.some(({ name }) => name.startsWith("devic.es/")) && (await runningKubeletFlag("kubeconfig"));
  if (!kubeconfig) return [];
  const { KubeClient } = await import("../kube/client.ts");
  const { credentialsFrom } = await import("../kube/credentials.ts");
  const credentials = credentialsFrom(() => kubeconfig);
  const name = ((await runningKubeletFlag("hostname-override")) ?? hostname()).toLowerCase();
  const node = await new KubeClient(credentials, systemClock)
    .get(NODE, { name }, { timeoutMs: API_LIMIT_MS })
    .catch(() => undefined);
  return Object.keys(node?.status?.capacity ?? {});
}
