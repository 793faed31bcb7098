import { type NodeReport, reportNodes } from "../cluster/node-reports.ts";
import { isResourceReady } from "../cluster/summary.ts";
import { KubeClient } from "../kube/client.ts";
import { kubectlCredentials } from "../kube/credentials.ts";
import { systemClock } from "../runtime/clock.ts";
import { count } from "../runtime/text.ts";
import { type Cell, type ExitStatus, print, printJson, styled, table } from "./output.ts";

export async function clusterStatus(json: boolean): Promise<ExitStatus> {
  const nodes = await reportNodes(new KubeClient(await kubectlCredentials(), systemClock));
  if (json) printJson({ nodes });
  else {
    const ready = nodes.filter(({ agent, ready }) => agent === "reporting" && ready);
    print(
      ...table(["NODE", "RESOURCE", "STATE", "HEALTHY", "PROBLEMS"], nodes.flatMap(rowsOf)),
      "",
      `${ready.length} of ${count(nodes.length, "node")} ready.`,
    );
  }
  return 0;
}

function rowsOf({ name, agent, reason = "", problems, resources }: NodeReport): Cell[][] {
  const isReporting = agent === "reporting";
  const state = isReporting
    ? styled("green", agent)
    : agent === "silent"
      ? styled("red", agent)
      : styled("dim", "no agent");
  const ofNode = [name, "-", state, "-", [reason, ...problems].filter(Boolean).join("; ")];
  const rows = resources.map((resource) => {
    const { registered, healthy, total } = resource;
    const word = !registered ? "unregistered" : healthy > 0 ? "ready" : resource.optional ? "absent" : "missing";
    const colour = !isReporting ? "dim" : isResourceReady(resource) ? "green" : "red";
    return [
      name,
      resource.name,
      styled(colour, isReporting ? word : "unknown"),
      `${healthy}/${total}`,
      resource.problems.join("; "),
    ];
  });
  return isReporting && problems.length === 0 && rows.length > 0 ? rows : [ofNode, ...rows];
}
