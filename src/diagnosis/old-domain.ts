import { hostname } from "node:os";
import { NODE } from "../kube/node.ts";
import { systemClock } from "../runtime/clock.ts";
import type { ResourceReport } from "../status/report.ts";
import { type Finding, note } from "./finding.ts";
import { runningKubeletFlag } from "./processes.ts";

const API_LIMIT_MS = 2000;

/** Generic-device-plugin changed its default domain, and pods that ask for the old name just stay Pending. */
export function checkOtherDomain({ name }: ResourceReport, othersOnNode: ReadonlySet<string>): Finding[] {
  const earlier = name.replace(/^devic\.es\//, "squat.ai/");
  if (!othersOnNode.has(earlier)) return [];
  const cause = `the node also lists ${earlier}, which this agent does not serve; pods that ask for it will not start`;
  return [note("old-domain", cause, `change those pods to ${name}, or keep the old name with --domain squat.ai`, name)];
}

/** The Node goes on listing a resource that kubelet has forgotten. It is read as kubelet, where that can be done. */
export async function onNodeObject(served: readonly ResourceReport[]): Promise<string[]> {
  const kubeconfig = served.some(({ name }) => name.startsWith("devic.es/")) && runningKubeletFlag("kubeconfig");
  if (!kubeconfig) return [];
  const { KubeClient } = await import("../kube/client.ts");
  const { credentialsFrom } = await import("../kube/credentials.ts");
  const credentials = credentialsFrom(() => kubeconfig);
  const name = (runningKubeletFlag("hostname-override") ?? hostname()).toLowerCase();
  const node = await new KubeClient(credentials, systemClock)
    .get(NODE, { name }, { timeoutMs: API_LIMIT_MS })
    .catch(() => undefined);
  return Object.keys(node?.status?.capacity ?? {});
}
