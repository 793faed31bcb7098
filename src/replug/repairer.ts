import type { KubeClient } from "../kube/client.ts";
import type { ContainerDetails, ContainerRuntime } from "../kubelet/container-runtime.ts";
import type { Api } from "../model/backend.ts";
import type { ContainerTrouble } from "../model/replug.ts";
import { messageOf } from "../runtime/errors.ts";
import type { Log } from "../runtime/log.ts";
import { some } from "../runtime/text.ts";
import { type Grant, type GrantedNode, markChanged, signatureOf } from "./grant.ts";
import type { HelperClient } from "./helper-client.ts";
import { restartContainer } from "./restart.ts";

export interface RepairerOptions {
  readonly log: Log;
  readonly runtime: ContainerRuntime;
  readonly helper: Pick<HelperClient, "ask">;
  readonly kubeClient: () => KubeClient;
}

export interface RepairJob {
  readonly container: ContainerDetails;
  readonly api: Api;
  readonly grant: Grant;
  /** The container's share of the grant: a claim may have devices that it does not use. */
  readonly nodes: readonly GrantedNode[];
  readonly awaited: readonly GrantedNode[];
  /** As they were when `nodes` was worked out. */
  readonly inodes: Grant["inodes"];
}

export interface RepairResult {
  readonly trouble?: Pick<ContainerTrouble, "state" | "reason">;
  /** Whether the job need not be done again for as long as the nodes stay the same. */
  readonly isFinal: boolean;
}

/** Brings one running container in line with its grant, as far as `onReplug` and the node allow. */
export async function repairContainer(job: RepairJob, options: RepairerOptions): Promise<RepairResult> {
  const { container, api, grant, nodes, awaited, inodes } = job;
  const { onReplug } = grant;
  const { runtime, helper, log } = options;
  const initial = container.nodes
    .filter(({ path }) => grant.paths.includes(path))
    .map(({ path, number }) => ({ containerPath: path, number }));
  const isAsStarted = signatureOf(initial) === signatureOf(nodes) && !grant.changedContainers.includes(container.id);
  if (isAsStarted && awaited.length === 0) return { isFinal: true };

  const paths = some([...new Set((awaited.length > 0 ? awaited : nodes).map(({ containerPath }) => containerPath))]);
  const stale = (why: string): RepairResult["trouble"] => ({
    state: "stale",
    reason: `still has the device file from before a replug at ${paths}: ${why}`,
  });
  if (onReplug === "none") return { trouble: stale("onReplug is none"), isFinal: true };

  const fields = {
    resource: grant.resource,
    pod: `${container.namespace}/${container.pod}`,
    container: container.container,
  };
  // A restart replays the first reply, which does not lead to hardware that has come back as another device.
  const mayRestart =
    grant.restartedAt[container.container] !== grant.generation && !nodes.some(({ listedAs }) => listedAs);
  const restart = async (): Promise<string | undefined> => {
    const error = await restartContainer(container, options.kubeClient(), runtime).catch(messageOf);
    if (error) return `it was not restarted, since ${error}`;
    grant.restartedAt[container.container] = grant.generation;
    log("info", "stopped a container, so that kubelet starts it with its device", fields);
    return undefined;
  };

  // Repaired first even where it is to be restarted: the restart takes time, and may be ruled out.
  markChanged(grant, container.id);
  const { isFenced, error, mayRevert } = await helper.ask({
    version: 1,
    containerId: container.id,
    resource: grant.resource,
    api,
    paths: grant.paths,
    nodes: nodes.map((node) => ({ ...node, inode: inodes[node.hostPath] })),
  });
  if (!error)
    log(awaited.length > 0 ? "warn" : "info", `${awaited.length > 0 ? "fenced off" : "repaired"} ${paths}`, fields);
  const wantsRestart = awaited.length > 0 ? !isFenced : error !== undefined || onReplug === "restart";
  const refusal = wantsRestart && mayRestart ? await restart() : undefined;
  if (wantsRestart && mayRestart && !refusal) return { isFinal: false };
  if (refusal && !error) log("warn", refusal, fields);

  if (awaited.length > 0 && isFenced) {
    return {
      trouble: { state: "fenced", reason: `has lost ${paths}, and waits for that device to return` },
      isFinal: !mayRevert,
    };
  }
  if (error) return { trouble: stale([error, refusal].filter(Boolean).join("; ")), isFinal: false };
  return { isFinal: !mayRevert };
}
